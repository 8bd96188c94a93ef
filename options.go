package httpretry

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"
)

// MaxAttempts sets the most attempts for one request, counting the first. With 1 there
// is no retry, resume or hedge.
//
// By default a request gets four, and more while its host is down: for 15 s, or for 60 s
// against a rate limit. MaxAttempts, [Delay], a preset or Budget(false) makes the count exact.
func MaxAttempts(n int) Option {
	if n < 1 {
		return invalid(fmt.Sprintf("MaxAttempts(%d)", n), "must be at least 1")
	}
	return set(func(s settings) settings { s.maxAttempts, s.exact = n, true; return s })
}

// MaxElapsed sets how long after the call began a retry may still start. It does
// not cut an attempt short; a context deadline does that.
//
// Unless the count of attempts is exact (see [MaxAttempts]), a request waits this long
// for a host that is down. The default, 0, sets no such limit, and instead gives up if
// a server asks for a wait of more than 60 s.
func MaxElapsed(d time.Duration) Option {
	return nonNegative("MaxElapsed", d, func(s settings) settings { s.maxElapsed = d; return s })
}

// AttemptTimeout limits each attempt until its response headers arrive, or its first
// byte under [AwaitFirstByte]. It starts again whenever the upload makes progress, so it
// ends a stuck upload and spares a slow one. It never cuts a response body that has been
// handed over. The default, 0, sets no limit, so a server that hangs is never retried.
//
// Progress is seen as bytes enter the connection, so d must let the server read what the
// sockets hold. Only a context deadline limits the whole upload.
//
// Its error has a Timeout method that returns true, and matches
// [context.DeadlineExceeded] but never [context.Canceled].
func AttemptTimeout(d time.Duration) Option {
	return nonNegative("AttemptTimeout", d, func(s settings) settings { s.attemptTimeout = d; return s })
}

// Delay sets the wait before each retry. A server may ask for a longer one. It also
// makes the count of [MaxAttempts] exact.
//
// The default is Exponential(125*time.Millisecond, 3*time.Second).Jitter(0.4),
// starting from 1 s for a 429 that names no wait.
func Delay(b Backoff) Option {
	if b == nil {
		return invalid("Delay(nil)", "the Backoff must not be nil")
	}
	return set(func(s settings) settings { s.delay, s.exact = b, true; return s })
}

// AdjustWait gives f the last word on the wait before each retry, so it can shorten what
// a server asks for. [Event.Wait] is the wait proposed, and a negative result means none.
// The last AdjustWait wins.
//
// The deadline and [MaxElapsed] apply to what f returns. So does the limit of 60 s on a
// server's wait, if f lengthens the wait. The [Budget] and [Pace] may still hold a retry back.
// A wait that f cuts below 500 ms earns no attempt beyond the default four.
func AdjustWait(f func(Event) time.Duration) Option {
	if f == nil {
		return invalid("AdjustWait(nil)", "the function must not be nil")
	}
	return set(func(s settings) settings { s.adjustWait = f; return s })
}

// Interactive suits a request that someone is waiting for: 3 attempts, 15 to
// 50 ms apart, and no retry after 1 s.
func Interactive() Option {
	return preset(3, Exponential(25*time.Millisecond, 100*time.Millisecond), time.Second)
}

// Background suits a request that nobody is waiting for: 10 attempts, with waits
// that double from 1 s to 1 min, and no retry after 15 min.
func Background() Option { return preset(10, Exponential(time.Second, time.Minute), 15*time.Minute) }

func preset(attempts int, delay Backoff, elapsed time.Duration) Option {
	delay = delay.Jitter(0.4)
	return set(func(s settings) settings {
		s.maxAttempts, s.delay, s.maxElapsed, s.exact = attempts, delay, elapsed, true
		return s
	})
}

// Budget sets whether retries to a failing host queue until it recovers, instead
// of multiplying its load. The default is on.
//
// A request queues for about 15 s in all, or for as long as its own delays add up
// to if that is longer, but never past [MaxElapsed] or its deadline. First
// attempts are never delayed.
func Budget(on bool) Option {
	return set(func(s settings) settings { s.budgeted = on; return s })
}

// Pace makes the requests for which key returns the same string share a rate
// limit. After a 429, or a response that reports nothing remaining, they all hold
// back until the reset, first attempts included, and then go in order at a rate
// that the server has shown it accepts. A stray 429 among many successes holds back
// only its own request. The default, nil, is off.
//
// A request whose wait would pass its deadline or the limits of [MaxElapsed] fails
// at once, unsent, with an [*Error] whose Wait is the time to the reset. A key may
// be a secret: it is neither kept nor logged.
func Pace(key func(*http.Request) string) Option {
	return set(func(s settings) settings { s.paceKey = key; return s })
}

// Logger sets where to log. The default, nil, means [slog.Default]. Of a request, only
// the method and host appear.
//
// Giving up on a transient failure and a host going down are Warn records, and its
// recovery is Info. After ten give-ups for one host and reason, a record every 2 s says
// how many it stands for. Debug records give each attempt and wait of a request that
// did not end at once.
func Logger(l *slog.Logger) Option {
	return set(func(s settings) settings { s.logger = l; return s })
}

// OnAttempt adds a function to call after each attempt that was made: first ones,
// retries, hedges and resumes. Hooks run on the caller's goroutine. They accumulate,
// and run oldest first; nil adds none.
func OnAttempt(f func(Event)) Option { return Option{hook: &hook{onAttempt: f}} }

// OnRetry adds a function to call when a retry or resume is planned, before its wait.
// It may never be sent, so count attempts with [OnAttempt] or [Transport.Stats]. Hooks
// accumulate as for OnAttempt.
func OnRetry(f func(Event)) Option { return Option{hook: &hook{onRetry: f}} }

// OnGiveUp adds a function to call when a request that met a transient failure
// ends without an answer that is final. [Event.Reason] says why. Hooks accumulate
// as for [OnAttempt].
func OnGiveUp(f func(Event)) Option { return Option{hook: &hook{onGiveUp: f}} }
