package interop

import (
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// outcome is what came of a request.
type outcome struct {
	body    string
	retries int
	failed  bool
}

// send makes up to three attempts through base.
func send(t *testing.T, base http.RoundTripper, method, url string, body io.Reader) outcome {
	t.Helper()
	var got outcome
	rt := httpretry.NewTransport(base,
		httpretry.MaxAttempts(3),
		httpretry.Delay(httpretry.Constant(0)),
		httpretry.Logger(slog.New(slog.DiscardHandler)),
		httpretry.OnRetry(func(e httpretry.Event) {
			t.Log("retrying after:", e.Err)
			got.retries++
		}))
	defer rt.CloseIdleConnections()
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	require.NoError(t, err)
	resp, err := rt.RoundTrip(req)
	if err == nil {
		var text strings.Builder
		_, err = io.Copy(&text, resp.Body)
		_ = resp.Body.Close()
		got.body = text.String()
	}
	t.Log("ended with:", err)
	got.failed = err != nil
	return got
}

func echo(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }
