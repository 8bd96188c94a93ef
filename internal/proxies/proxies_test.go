//go:build proxies

package proxies

import (
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func answer(http.ResponseWriter, *http.Request) {}

func TestAnAppliedPostIsSentOnce(t *testing.T) {
	eachProxy(t, func(t *testing.T, p proxy) {
		var applied atomic.Int32
		_, back := backend(t, "127.0.0.1:0", func(_ http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodPost {
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			if applied.Add(1); r.URL.Path == "/hangs" {
				<-r.Context().Done()
			}
			panic(http.ErrAbortHandler)
		})
		front, _ := p.start(t, back)
		for _, path := range []string{"/dies", "/hangs"} {
			for _, reused := range []bool{false, true} {
				var reason httpretry.Reason
				client := httpretry.NewClient(httpretry.OnGiveUp(func(e httpretry.Event) { reason = e.Reason }))
				if reused {
					require.Equal(t, 200, send(t.Context(), client, http.MethodGet, "http://"+front).status)
				}
				got := send(t.Context(), client, http.MethodPost, "http://"+front+path)
				t.Log(path, got.status, got.err)
				assert.EqualValues(t, 1, applied.Swap(0), path)
				assert.Equal(t, httpretry.ReasonUnsafe, reason, path)
			}
		}
	})
}

// flow sends n requests, gap apart, and returns how many succeeded and how many
// of those needed a retry.
func flow(t *testing.T, client *http.Client, n int, gap time.Duration, method, url string) (succeeded, retried int) {
	t.Helper()
	outcomes := make([]outcome, n)
	var wg sync.WaitGroup
	for i := range outcomes {
		wg.Go(func() { outcomes[i] = send(t.Context(), client, method, url+"?"+strconv.Itoa(i)) })
		time.Sleep(gap)
	}
	wg.Wait()
	for _, o := range outcomes {
		if o.status == http.StatusOK && o.err == nil {
			succeeded++
			retried += min(o.attempts-1, 1)
		}
	}
	return succeeded, retried
}

func TestGetsRideOutABackendRestart(t *testing.T) {
	eachProxy(t, func(t *testing.T, p proxy) {
		server, back := backend(t, "127.0.0.1:0", answer)
		front, _ := p.start(t, back)
		var succeeded, retried int
		var traffic sync.WaitGroup
		traffic.Go(func() {
			succeeded, retried = flow(t, httpretry.NewClient(), 300, 10*time.Millisecond, http.MethodGet, "http://"+front)
		})
		time.Sleep(500 * time.Millisecond)
		require.NoError(t, server.Close())
		time.Sleep(2 * time.Second)
		backend(t, back, answer)
		traffic.Wait()
		assert.Equal(t, 300, succeeded)
		assert.Greater(t, retried, 50)
	})
}

func TestNginxLimitReqIsRiddenOut(t *testing.T) {
	byHost := httpretry.Pace(func(r *http.Request) string { return r.URL.Host })
	for name, c := range map[string]struct {
		method, path string
		opt          httpretry.Option
		want         int
	}{
		// A bare 503 tells no rate, so finding it may cost a request its last attempt.
		"GET, 503, defaults": {http.MethodGet, "/limited", httpretry.Option{}, 47},
		"POST, 429, Pace":    {http.MethodPost, "/limited429", byHost, 50},
	} {
		t.Run(name, func(t *testing.T) {
			_, back := backend(t, "127.0.0.1:0", answer)
			front, _ := nginx.start(t, back)
			succeeded, retried := flow(t, httpretry.NewClient(c.opt), 50, 0, c.method, "http://"+front+c.path)
			assert.GreaterOrEqual(t, succeeded, c.want)
			assert.Positive(t, retried)
		})
	}
}
