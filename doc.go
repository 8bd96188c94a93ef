// Package httpretry is an [http.RoundTripper] that retries what is worth retrying.
//
//	client := httpretry.NewClient(httpretry.AttemptTimeout(10 * time.Second))
//
// [NewClient] has a connection pool of its own, [WrapClient] adds retries to a
// client you have, and [NewTransport] goes over any RoundTripper. Set an
// [AttemptTimeout]: without one, a server that hangs is never retried.
//
// # What is retried
//
// Any request is retried if it was never sent (the dial, DNS or the TLS handshake
// failed, or HTTP/2 refused the stream) or if the server refused it: 421, 425, 529,
// a limiter's 429, a 503 with Retry-After, or a 403 with Retry-After or an exhausted
// rate limit.
//
// Only an idempotent request is retried if it may have taken effect: after 408,
// 500, 502, 504, 520 to 524, any other 429 or 503, a timeout or a broken connection.
// So a POST is not, unless it has an Idempotency-Key; see [Idempotent] and [IdempotencyKey].
//
// Everything else goes to the caller: other statuses, certificate errors, a name that
// has never resolved, the errors of your own middleware, and cancellation.
// [RetryOnStatus], [StopOnStatus], [RetryOnError] and [Classify] add rules.
//
// # Waiting
//
// There are four attempts, up to 125, 250 and 500 ms apart; see [MaxAttempts],
// [Delay] and [MaxElapsed], or the presets [Interactive] and [Background]. A server
// can ask for a longer wait with Retry-After or a rate-limit header. A wait that
// would pass the context's deadline is not begun.
//
// While its host is down a request keeps trying, for 15 s, and against a rate limit for
// 60 s. A lone request probes the host, and many queue until it recovers, so an outage
// is neither lost nor multiplied; see [Budget]. [AdjustWait] has the last word on a
// wait, [Pace] makes requests share a rate limit, and [Hedge] races a slow attempt.
//
// # Replicas
//
// A retry leaves a connection that keeps failing and, with the pool of NewClient or
// with [DialContext], its address. [Failover] moves it to another origin.
//
// # Policy
//
// Every [Option] works on the transport, on a request's context through
// [WithPolicy], and for some hosts or routes through [When]:
//
//	ctx = httpretry.WithPolicy(ctx, httpretry.Idempotent(true), httpretry.MaxAttempts(6))
//
// # Bodies
//
// A request body is sent again from where it began if it is in memory, a file or
// [Seekable], and otherwise from a recording made while it was sent; see [BufferLimit]
// and [SpillToDisk]. Nothing is read ahead, and an attempt that could not carry the
// same bytes is not made.
//
// A download that breaks continues where it stopped; see [Resume], [StallTimeout],
// [BufferResponse] and [AwaitFirstByte].
//
// # Results
//
// When retries run out on a status, the caller gets the last response, whole, and
// no error. When they run out on an error, it comes in an [*Error]. [Attempts] says
// how many a response took. Giving up is logged; see [Logger]. [OnAttempt], [OnRetry],
// [OnGiveUp] and [Transport.Stats] show the rest.
package httpretry
