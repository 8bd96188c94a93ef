package sdk

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// noDelay also makes the count of attempts exact, so a server that never recovers gets four.
var noDelay = httpretry.Delay(httpretry.Constant(0))

// server has a handler for each request in turn, repeating the last.
type server struct {
	*httptest.Server
	calls atomic.Int32
}

func newServer(t *testing.T, handlers ...http.HandlerFunc) *server {
	t.Helper()
	s := new(server)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(s.calls.Add(1)), len(handlers))-1](w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func serve(t *testing.T, handlers ...http.HandlerFunc) *server {
	t.Helper()
	s := newServer(t, handlers...)
	s.Start()
	return s
}

func serveHTTP2(t *testing.T, handlers ...http.HandlerFunc) *server {
	t.Helper()
	s := newServer(t, handlers...)
	s.EnableHTTP2 = true
	s.StartTLS()
	return s
}

// reply takes header names and values in turn.
func reply(code int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func consumed(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		h(w, r)
	}
}

func abort(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// send returns the status and body of the answer.
func send(t *testing.T, rt http.RoundTripper, method, url string, body io.Reader, headers ...string) (int, string, error) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return 0, "", err
	}
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, resp.Body.Close())
	return resp.StatusCode, string(text), err
}

// statusOf is send for a request that must get an answer.
func statusOf(t *testing.T, rt http.RoundTripper, method, url string, body io.Reader, headers ...string) int {
	t.Helper()
	code, _, err := send(t, rt, method, url, body, headers...)
	require.NoError(t, err)
	return code
}
