package httpretry_test

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

var threeOrigins = httpretry.Failover("http://a", "http://b", "http://c")

// origins is a base that has an answer for each host, and answers 200 for the others.
type origins struct {
	mu      sync.Mutex
	answers map[string]httpmock.Responder
	visits  []string
}

func originsWith(answers map[string]httpmock.Responder) *origins { return &origins{answers: answers} }

func (o *origins) RoundTrip(req *http.Request) (*http.Response, error) {
	o.mu.Lock()
	o.visits = append(o.visits, req.URL.Host)
	answer := o.answers[req.URL.Host]
	o.mu.Unlock()
	if answer == nil {
		answer = ok
	}
	return answer(req)
}

// taken returns the hosts visited since the last call, run together.
func (o *origins) taken() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	visits := strings.Join(o.visits, "")
	o.visits = nil
	return visits
}

// during gives the answer from now on for d, and then 200 after 10 ms.
func during(d time.Duration, answer httpmock.Responder) httpmock.Responder {
	end := time.Now().Add(d)
	return func(req *http.Request) (*http.Response, error) {
		if time.Now().Before(end) {
			return answer(req)
		}
		return after(10*ms, ok)(req)
	}
}

func getAt(ctx context.Context, url string) *http.Request {
	return request(ctx, http.MethodGet, url, nil)
}

func TestFailoverRoutes(t *testing.T) {
	type answers = map[string]httpmock.Responder
	notFound := fail(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}})
	for name, c := range map[string]struct {
		method, url string
		answers     answers
		visits      string
		took        time.Duration
	}{
		"the named origin is preferred": {"GET", "http://b", nil, "b", 0},
		"then the order of the list":    {"GET", "http://b", answers{"b": status(503), "a": fail(errReset)}, "bac", 0},
		"any spelling is a member":      {"GET", "http://A:80", answers{"A:80": status(502)}, "A:80b", 0},
		"another host is untouched":     {"GET", "http://d", answers{"d": status(503)}, "dddd", 3 * sec},
		"another port is untouched":     {"GET", "http://a:81", answers{"a:81": status(503)}, "a:81a:81a:81a:81", 3 * sec},
		"another scheme is untouched":   {"GET", "https://a", answers{"a": status(503)}, "aaaa", 3 * sec},
		"backoff once all have failed":  {"GET", "http://a", answers{"a": status(503), "b": status(503), "c": status(503)}, "abca", sec},
		"a 429 waits and stays":         {"GET", "http://a", answers{"a": status(429)}, "aaaa", 3 * sec},
		"a final answer stands":         {"GET", "http://a", answers{"a": status(404)}, "a", 0},
		"a member's wait is its own":    {"GET", "http://a", answers{"a": status(503, "Retry-After", "3600")}, "ab", 0},
		"and is kept":                   {"GET", "http://a", answers{"a": status(503, "Retry-After", "30"), "b": status(503), "c": status(503)}, "abcb", sec},
		"by that member alone":          {"GET", "http://a", answers{"a": status(503), "b": status(503), "c": status(503, "Retry-After", "3600")}, "abca", sec},
		"unless all ask for one":        {"GET", "http://a", answers{"a": status(503, "Retry-After", "3600"), "b": status(503, "Retry-After", "3600"), "c": status(503, "Retry-After", "3600")}, "abc", 0},
		"a name that is gone":           {"GET", "http://a", answers{"a": notFound}, "ab", 0},
		"a write that was not sent":     {"POST", "http://a", answers{"a": fail(errRefused)}, "ab", 0},
		"a write that may have acted":   {"POST", "http://a", answers{"a": status(503)}, "a", 0},
	} {
		virtual(t, name, func(t *testing.T) {
			base, began := originsWith(c.answers), time.Now()
			do(httpretry.NewTransport(base, threeOrigins, httpretry.Delay(httpretry.Constant(sec))), request(t.Context(), c.method, c.url, nil))
			assert.Equal(t, c.visits, base.taken())
			assert.Equal(t, c.took, time.Since(began))
		})
	}
}

func TestFailoverGroupsStandTogether(t *testing.T) {
	base := originsWith(map[string]httpmock.Responder{"a": status(503), "x": status(503)})
	rt := httpretry.NewTransport(base, threeOrigins, httpretry.Failover(" HTTP://X:80/ ", "http://Y"))
	do(rt, getAt(t.Context(), "http://a"))
	do(rt, getAt(t.Context(), "http://x"))
	assert.Equal(t, "abxy", base.taken())
}

func TestFailoverMovesTheWholeRequest(t *testing.T) {
	for name, host := range map[string]string{"the URL's host": "", "a virtual host": "virtual.test"} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, http1, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Seen", r.Host+" "+r.RequestURI+" "+r.Header.Get("Authorization"))
				echo(w, r)
			})
			dead, want := "http://"+closedPort(t), s.Listener.Addr().String()
			client := &http.Client{Transport: s.transport(httpretry.Failover(dead, s.URL))}
			for range 3 { // the third goes straight there
				req := request(t.Context(), http.MethodPost, dead+"/a%2Fb?q=1", streamOf("abc"), "Authorization", "key")
				if host != "" {
					req.Host, want = host, host
				}
				resp, err := client.Do(req)
				got := read(resp, err)
				require.Equal(t, "abc", got.body, got.err)
				assert.Equal(t, want+" /a%2Fb?q=1 key", resp.Header.Get("Seen"))
				assert.Equal(t, s.URL+"/a%2Fb?q=1", resp.Request.URL.String())
				assert.Equal(t, dead+"/a%2Fb?q=1", req.URL.String(), "the caller's request is unchanged")
			}
		})
	}
}

func TestFailoverAvoidsAMemberThatIsDownAndReturns(t *testing.T) {
	for name, answer := range map[string]httpmock.Responder{"503": after(10*ms, status(503)), "refused": fail(errRefused), "hang": hang} {
		virtual(t, name, func(t *testing.T) {
			var logged bytes.Buffer
			base := originsWith(map[string]httpmock.Responder{"a": during(20*sec, answer), "b": after(10*ms, ok)})
			rt := httpretry.NewTransport(base, httpretry.AttemptTimeout(500*ms), logTo(&logged, slog.LevelInfo))
			// An option made for each request shares what is known.
			send := func(int) outcome {
				return do(rt, getAt(httpretry.WithPolicy(t.Context(), httpretry.Failover("http://a", "http://b")), "http://a"))
			}
			assert.Equal(t, 3800, successes(burst(3800, 5*ms, send)))
			assert.Less(t, len(base.taken()), 3800*104/100)
			assert.Equal(t, []httpretry.HostStats{{Host: "a", Down: true}}, rt.Stats().Hosts)

			burst(1900, 5*ms, send)
			base.taken()
			burst(100, 5*ms, send)
			assert.Equal(t, strings.Repeat("a", 100), base.taken())
			assert.Empty(t, rt.Stats().Hosts)
			assert.Contains(t, logged.String(), `level=WARN msg="httpretry: host is down" host=a`)
			assert.Contains(t, logged.String(), `level=INFO msg="httpretry: host has recovered" host=a`)
		})
	}
}

func TestFailoverLearnsFromATransportInTheBase(t *testing.T) {
	for name, c := range map[string]struct {
		answer httpmock.Responder
		visits string
	}{"503": {status(503), "aaaab"}, "refused": {fail(errRefused), "aaaab"}, "429": {status(429), "aaaaaa"}} {
		virtual(t, name, func(t *testing.T) {
			base := originsWith(map[string]httpmock.Responder{"a": c.answer})
			rt := httpretry.NewTransport(testkit.Clone(httpretry.NewTransport(base, httpretry.MaxAttempts(2), noDelay)), threeOrigins)
			for range 3 {
				do(rt, getAt(t.Context(), "http://a"))
			}
			assert.Equal(t, c.visits, base.taken())
		})
	}
}

func TestFailoverWaitsForTheMemberThatIsReadyFirst(t *testing.T) {
	for _, order := range []string{"ab", "ba"} {
		virtual(t, order, func(t *testing.T) {
			base, began := originsWith(map[string]httpmock.Responder{
				"a": during(sec, status(503, "Retry-After", "4")), "b": status(503, "Retry-After", "3600"),
			}), time.Now()
			do(httpretry.NewTransport(base, httpretry.Failover("http://a", "http://b")), getAt(t.Context(), "http://"+order[:1]))
			assert.Equal(t, order+"a", base.taken())
			assertBetween(t, 4*sec, 6*sec, time.Since(began))
		})
	}
}

func TestFailoverLeavesAMemberThatOutlastsDeadlines(t *testing.T) {
	for name, c := range map[string]struct {
		deadline, cancel time.Duration
		last             string
	}{"a deadline": {sec, time.Hour, "b"}, "one that had passed": {0, time.Hour, "a"}, "a cancellation": {time.Hour, sec, "a"}} {
		virtual(t, name, func(t *testing.T) {
			base := originsWith(map[string]httpmock.Responder{"a": during(3*sec, hang)})
			rt := httpretry.NewTransport(base, threeOrigins)
			for range 2 {
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				time.AfterFunc(c.cancel, cancel)
				require.Error(t, do(rt, getAt(ctx, "http://a")).err)
			}
			base.taken()
			ctx, cancel := context.WithTimeout(t.Context(), ms)
			defer cancel()
			do(rt, getAt(ctx, "http://a"))
			assert.Equal(t, c.last, base.taken())
		})
	}
}

func TestAWriteIsTheLastChoiceForAProbe(t *testing.T) {
	for name, c := range map[string]struct {
		answer httpmock.Responder
		want   time.Duration
	}{"after a 503": {status(503), 11 * sec}, "after a refused connection": {fail(errRefused), sec}} {
		virtual(t, name, func(t *testing.T) {
			base, began := originsWith(map[string]httpmock.Responder{"a": c.answer}), time.Now()
			rt := httpretry.NewTransport(base, threeOrigins)
			post := func() string {
				do(rt, request(t.Context(), http.MethodPost, "http://a", nil))
				return base.taken()
			}
			post()
			post()
			for post() == "b" && time.Since(began) < time.Minute {
				time.Sleep(sec)
			}
			assert.Equal(t, c.want, time.Since(began))
		})
	}
}

func TestFailoverRidesOutTheLossOfEveryMember(t *testing.T) {
	for name, n := range map[string]int{"a lone request": 1, "a busy client": 2000} {
		virtual(t, name, func(t *testing.T) {
			down := after(10*ms, status(503))
			base := originsWith(map[string]httpmock.Responder{"a": down, "b": down, "c": during(5*sec, down)})
			rt := httpretry.NewTransport(base, threeOrigins)
			assert.Equal(t, n, successes(burst(n, 5*ms, func(int) outcome { return do(rt, getAt(t.Context(), "http://a")) })))
			assert.LessOrEqual(t, len(base.taken()), 14+n*16/10)
		})
	}
}

// Each member fails for a while of its own, and one is always up.
func TestFailoverOnRandomOutages(t *testing.T) {
	for seed := range uint64(40) {
		virtual(t, strconv.FormatUint(seed, 10), func(t *testing.T) {
			rng, began := rand.New(rand.NewPCG(seed, 1)), time.Now()
			answers := map[string]httpmock.Responder{}
			for i, at := range rng.Perm(3) {
				healthy := after(pick(rng, ms, 20*ms, 300*ms), ok)
				sick := pick(rng, after(5*ms, status(503)), status(500), fail(errRefused), fail(errReset), hang)
				from, length := time.Duration(rng.IntN(10))*sec, time.Duration(i*rng.IntN(10))*sec
				answers[string("abc"[at])] = func(req *http.Request) (*http.Response, error) {
					if age := time.Since(began); age >= from && age < from+length {
						return sick(req)
					}
					return healthy(req)
				}
			}
			base, gap := originsWith(answers), pick(rng, 20*ms, 100*ms, sec)
			rt, n := httpretry.NewTransport(base, threeOrigins, httpretry.AttemptTimeout(sec)), int(25*sec/gap)
			assert.Equal(t, n, successes(burst(n, gap, func(int) outcome { return do(rt, getAt(t.Context(), "http://a")) })))
			assert.LessOrEqual(t, len(base.taken()), 15+n*125/100)
		})
	}
}

func TestAHedgeGoesToAnotherMember(t *testing.T) {
	virtual(t, "and a member that always loses is left", func(t *testing.T) {
		base, began := originsWith(map[string]httpmock.Responder{"a": hang}), time.Now()
		rt := httpretry.NewTransport(base, threeOrigins, hedged)
		for range 3 {
			assert.Equal(t, 200, do(rt, getAt(t.Context(), "http://a")).status)
		}
		assert.Equal(t, "ababb", base.taken())
		assert.Equal(t, 200*ms, time.Since(began))
	})
}

func TestAResumeChangesMemberOnlyOnProof(t *testing.T) {
	text := randomText(1, 200*kib)
	for name, c := range map[string]struct {
		other string
		whole bool
	}{"the same bytes": {text, true}, "other bytes under the same tag": {randomText(2, len(text)), false}} {
		t.Run(name, func(t *testing.T) {
			a := serve(t, http1, testkit.Cut(100*kib, abort, file(text, strongTag...)), reply(503))
			b := serve(t, http1, file(c.other, strongTag...))
			got := do(a.transport(httpretry.Failover(a.URL, b.URL)), getAt(t.Context(), a.URL))
			assert.Equal(t, c.whole, got.err == nil, got.err)
			assertSameBytes(t, text[:len(got.body)], got.body)
			assert.Equal(t, c.whole, len(got.body) == len(text))
			assert.Positive(t, b.calls.Load())
		})
	}
	t.Run("it returns to that member if no other has the bytes", func(t *testing.T) {
		a := serve(t, http1, testkit.Cut(100*kib, abort, file(text, strongTag...)), reply(503), reply(503), file(text, strongTag...))
		b := serve(t, http1, file(text, "ETag", `"another"`))
		assertOutcome(t, outcome{status: 200, attempts: 1, body: text}, do(a.transport(httpretry.Failover(a.URL, b.URL)), getAt(t.Context(), a.URL)))
	})
	t.Run("it first asks the member that served it", func(t *testing.T) {
		a := serve(t, http1, reply(503), file(randomText(2, len(text)), strongTag...))
		b := serve(t, http1, testkit.Cut(100*kib, abort, file(text, strongTag...)), file(text, strongTag...))
		assertOutcome(t, outcome{status: 200, attempts: 2, body: text}, do(a.transport(httpretry.Failover(a.URL, b.URL)), getAt(t.Context(), a.URL)))
		assert.EqualValues(t, 1, a.calls.Load())
	})
}

func TestBadOrigins(t *testing.T) {
	for origin, want := range map[string]string{
		"b":                      `origin "b" must be http://host[:port]`,
		"ftp://b":                `origin "ftp://b" must be http://host[:port]`,
		"http://":                `origin "http://" must be http://host[:port]`,
		"http://b\n.c":           `origin "http://b\n.c" must be http://host[:port]`,
		"http://b/v1":            `origin "http://b/v1" must have no user, path`,
		"http://SECRET:SECRET@b": `origin "http://...@b" must have no user`,
		"SECRET:SECRET@b":        `origin "...@b" must be`,
		"http://b?key=SECRET":    `origin "http://b?..." must have no user, path, query`,
		"http://b:65536":         `origin "http://b:65536" must have a port`,
		"https://b":              `origin "https://b" must have the same scheme`,
		"http://A:80":            `origin "http://A:80" is listed twice`,
	} {
		t.Run(want, func(t *testing.T) {
			require.ErrorContains(t, httpretry.Validate(httpretry.Failover("http://a", origin)), "httpretry: Failover: "+want)
		})
	}
	require.ErrorContains(t, httpretry.Validate(httpretry.Failover("http://a")), "needs from 2 to 64 origins, and has 1")
	require.NoError(t, httpretry.Validate(httpretry.Failover("https://[::1]:8443", "https://[::1]")))
}
