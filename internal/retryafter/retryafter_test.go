package retryafter

import (
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	ms      = time.Millisecond
	sec     = time.Second
	tooLong = time.Duration(math.MaxInt64)
	// The response's Date, which is 1609844370 in Unix time.
	date = "Tue, 05 Jan 2021 10:59:30 GMT"
)

// headers reads "Name: value" lines separated by "|".
func headers(lines string) http.Header {
	h := http.Header{"Date": {date}}
	for line := range strings.SplitSeq(lines, "|") {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

func TestRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"65": 65 * sec, " 65 ": 65 * sec, "0": 0, "2.0": 2 * sec, "0.503": 503 * ms, "1e1": 10 * sec,
		"1m0s": time.Minute, "12MS": 12 * ms, "5, 10": 10 * sec, "junk,5": 5 * sec,
		"Tue, 05 Jan 2021 11:00:00 GMT":   30 * sec,
		"tue, 5 jan 2021 11:00:00 gmt":    30 * sec,
		"Tuesday, 05-Jan-21 11:00:00 GMT": 30 * sec,
		"Tue Jan  5 11:00:00 2021":        30 * sec,
		"Tue, 05 Jan 2021 11:00:00 UTC":   30 * sec,
		"Tue, 05 Jan 2021 12:00:00 +0100": 30 * sec,
		"2021-01-05T11:00:00Z":            30 * sec,
		"Tue, 05 Jan 2021 10:00:00 GMT":   0,
		"Fri, 31 Dec 9999 23:59:59 GMT":   tooLong,
		"1609844400":                      30 * sec,
		"1609844400500":                   30500 * ms,
		"1609844000":                      0,
		"1000000000":                      1e9 * sec, // too far in the past for a Unix time
		"9999999999":                      tooLong,
		"1e400":                           tooLong,
		"99999999999999h":                 tooLong,
		strings.Repeat("9", 1<<20):        tooLong,
	} {
		got := Parse(headers("Retry-After: " + value))
		if want == tooLong {
			assert.Greater(t, got.Wait, 100*365*24*time.Hour, "%.40s", value)
			got.Wait = want
		}
		assert.Equal(t, Advice{Wait: want, Named: true, Invited: true}, got, "%.40s", value)
	}
	for _, junk := range []string{
		"", "inf", "Infinity", "nan", "-1", "-5s", "0x10", "1_0", "soon", "1.2.3", "\x00", "Tue, 45 Jan 2021 11:00:00 GMT",
		"Tue, 05 Jan 2021 11:00:00 PST", strings.Repeat(",", 1<<20),
	} {
		assert.Zero(t, Parse(headers("Retry-After: "+junk)), "%.40s", junk)
	}
}

func TestPrecedenceAndLimits(t *testing.T) {
	invited := func(d time.Duration) Advice { return Advice{Wait: d, Named: true, Invited: true} }
	resets := func(d time.Duration) Advice { return Advice{Wait: d, Named: true, Exhausted: true} }
	for lines, want := range map[string]Advice{
		"retry-after-ms: 1500.5|x-ms-retry-after-ms: 1|Retry-After: 9": invited(1500500 * time.Microsecond),
		"x-ms-retry-after-ms: 1500|Retry-After: 9":                     invited(1500 * ms),
		"x-amz-retry-after: 1500":                                      invited(1500 * ms),
		"retry-after-ms: junk|Retry-After: 9":                          invited(9 * sec),
		"Retry-After: 9|Retry-After: 1":                                invited(9 * sec),

		"X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1609844400":                               resets(30 * sec),
		"X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1609844400123":                            resets(30123 * ms),
		"X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1609844400.123":                           resets(30123 * ms),
		"X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1500000000":                               resets(0),
		"X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1|X-RateLimit-Reset-After: 64.57":         resets(64570 * ms),
		"X-RateLimit-Remaining: 9|X-RateLimit-Reset-After: 64.57|Retry-After: 1337":            invited(1337 * sec),
		"X-RateLimit-Remaining: 1|X-RateLimit-Reset: 1609844400":                               {},
		"X-RateLimit-Reset: 1609844400":                                                        {},
		"X-RateLimit-Remaining:  0.0":                                                          {Exhausted: true},
		"X-Rate-Limit-Remaining: 0|X-Rate-Limit-Reset: 10":                                     resets(10 * sec),
		"RateLimit-Remaining: 0|RateLimit-Reset: 10":                                           resets(10 * sec),
		"RateLimit-Remaining: 0|RateLimit-ResetTime: Tue, 05 Jan 2021 11:00:00 GMT":            resets(30 * sec),
		"RateLimit-Remaining: 0|RateLimit-Reset: 1609844400|Retry-After: 5":                    {5 * sec, true, true, true},
		"RateLimit: limit=10, Remaining=0, reset=10":                                           resets(10 * sec),
		"RateLimit: limit=10, remaining=1, reset=10":                                           {},
		`RateLimit: "a";r=0;t=50, "b";r=5;t=900|RateLimit: "c";t=60;r=0`:                       resets(60 * sec),
		`RateLimit: "a\";r=0;t=9,";r=1;t=50`:                                                   {},
		`RateLimit: "a";r=0`:                                                                   {Exhausted: true},
		"x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 6m0s":                       resets(6 * time.Minute),
		"x-ratelimit-remaining-requests: -1|x-ratelimit-reset-requests: 0":                     {},
		"x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 6m0s|RateLimit: a;r=0;t=10": resets(10 * sec),

		"anthropic-ratelimit-requests-remaining: 0|anthropic-ratelimit-requests-reset: 2021-01-05T11:00:00Z": resets(30 * sec),
	} {
		assert.Equal(t, want, Parse(headers(lines)), lines)
	}
}

func TestSpellingsOfAQuota(t *testing.T) {
	for lines, want := range map[string]Advice{
		`RateLimit: "default";a=0;w=30`:                    {Wait: 30 * sec, Named: true, Exhausted: true},
		`RateLimit: "day";a=7;w=900, "burst";w=5;a=0`:      {Wait: 5 * sec, Named: true, Exhausted: true},
		`RateLimit: "default";a=0`:                         {Exhausted: true},
		`RateLimit: "default";a=1;w=30`:                    {},
		`RateLimit-Policy: "default";q=0;w=30`:             {},
		"RateLimit-Remaining: 0;w=3600":                    {Exhausted: true},
		"X-RateLimit-Remaining: 0 ; w=3600":                {Exhausted: true},
		"RateLimit-Remaining: 0;w=3600|RateLimit-Reset: 9": {Wait: 9 * sec, Named: true, Exhausted: true},
		"RateLimit-Remaining: 76;w=0":                      {},
		"RateLimit-Remaining: ;w=3600":                     {},
	} {
		t.Run(lines, func(t *testing.T) {
			assert.Equal(t, want, Parse(headers(lines)))
			assert.Equal(t, want, Limit(headers(lines)))
		})
	}
}

func TestAStoredResponseSaysNothingOfTheQuota(t *testing.T) {
	const spent = "|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 3000|RateLimit: a;r=0;t=3000"
	for mark, stored := range map[string]bool{
		"Age: 7200": true, "Age: 1": true, "X-From-Cache: 1": true,
		"Age: 0": false, "Age: -1": false, "Age: junk": false,
	} {
		t.Run(mark, func(t *testing.T) {
			var want Advice
			if !stored {
				want = Advice{Wait: 3000 * sec, Named: true, Exhausted: true}
			}
			assert.Equal(t, want, Limit(headers(mark+spent)))
			assert.Equal(t, want, Parse(headers(mark+spent)))
			assert.Equal(t, 9*sec, Parse(headers(mark+spent+"|Retry-After: 9")).Wait)
		})
	}
}

func TestWithoutAUsableDateTheLocalClockCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := http.Header{"Date": {"junk"}, "Retry-After": {time.Now().Add(7 * sec).UTC().Format(http.TimeFormat)}}
		assert.Equal(t, 7*sec, Parse(h).Wait)
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"65", "1e400", "1m0s", date, "1609844400.5", `"a";r=0;t=5`, `"a";a=0;w=30`, "0;w=3600", "remaining=0, reset=1", "-0"} {
		f.Add("Age", seed)
		f.Add("RateLimit-Remaining", seed)
		f.Add("Retry-After", seed)
		f.Add("RateLimit", seed)
		f.Add("X-RateLimit-Reset", seed)
		f.Add("Retry-After-Ms", seed)
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		h := http.Header{"Date": {date}, "X-Ratelimit-Remaining": {"0"}}
		h.Add(name, value)
		alone := Parse(h)
		assert.GreaterOrEqual(t, alone.Wait, time.Duration(0))
		assert.True(t, alone.Named || alone.Wait == 0)

		beside := http.Header{"Date": {date}, "Retry-After": {value, "7"}}
		assert.GreaterOrEqual(t, Parse(beside).Wait, 7*sec, "one value shortened another")
	})
}
