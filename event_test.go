package httpretry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen events
		req := get(t.Context())
		rt := httpretry.NewTransport(script(after(ms, fail(errReset)), status(503)), seen.option(), httpretry.MaxAttempts(2), httpretry.Delay(httpretry.Constant(sec)))
		resp, err := rt.RoundTrip(req)
		assert.Equal(t, outcome{status: 503, attempts: 2, body: "Service Unavailable"}, read(resp, err))
		assert.Equal(t, []httpretry.Event{{Request: req, Err: errReset, Attempt: 1, Elapsed: ms, Took: ms, Wait: sec}}, seen.retries)
		assert.Equal(t, []httpretry.Event{{Request: req, Response: resp, Attempt: 2, Elapsed: sec + ms, Reason: httpretry.ReasonAttempts}}, seen.giveUps)
	})
	assert.Zero(t, httpretry.Attempts(nil))
	assert.Equal(t, 1, httpretry.Attempts(new(http.Response)))
}

func TestErrors(t *testing.T) {
	errOther := errors.New("other")
	assert.Same(t, errReset, do(httpretry.NewTransport(script(fail(errReset))), request(t.Context(), http.MethodPost, mockURL, nil)).err, "untouched after one attempt")

	for _, c := range []struct {
		last error
		want httpretry.Error
		text string
	}{
		{errReset, httpretry.Error{Attempts: 4, Reason: httpretry.ReasonAttempts}, "httpretry: gave up after 4 attempts (attempts): " + errReset.Error()},
		{os.ErrDeadlineExceeded, httpretry.Error{Attempts: 4, Reason: httpretry.ReasonAttempts}, "httpretry: gave up after 4 attempts (attempts): i/o timeout"},
		{errOther, httpretry.Error{Attempts: 2, Reason: httpretry.ReasonFinal}, "httpretry: gave up after 2 attempts (final): other"},
	} {
		client := httpretry.WrapClient(&http.Client{Transport: script(status(503), fail(c.last))}, noDelay)
		err := read(client.Get(mockURL)).err
		var got *httpretry.Error
		require.ErrorAs(t, err, &got)
		c.want.Err = c.last
		assert.Equal(t, c.want, *got)
		require.EqualError(t, got, c.text)
		require.ErrorIs(t, err, c.last)
		assert.Equal(t, os.IsTimeout(c.last), os.IsTimeout(err))
		assert.Implements(t, (*net.Error)(nil), got)
	}
}

func TestLogging(t *testing.T) {
	var none httpretry.Option
	for name, c := range map[string]struct {
		answers         []httpmock.Responder
		opt             httpretry.Option
		debugs, warning int
	}{
		"gives up":       {[]httpmock.Responder{status(500)}, none, 7, 1},
		"recovers":       {[]httpmock.Responder{status(503), ok}, none, 3, 0},
		"404":            {[]httpmock.Responder{status(404)}, none, 0, 0},
		"MaxAttempts(1)": {[]httpmock.Responder{status(503)}, httpretry.MaxAttempts(1), 1, 0},
		"cancelled":      {[]httpmock.Responder{status(503), hang}, none, 3, 0},
	} {
		virtual(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(time.Minute, cancel).Stop()
			var logged bytes.Buffer
			do(httpretry.NewTransport(script(c.answers...), logTo(&logged, slog.LevelDebug), c.opt), get(ctx))
			assert.Equal(t, c.debugs, strings.Count(logged.String(), "level=DEBUG"))
			assert.Equal(t, c.warning, strings.Count(logged.String(), `level=WARN msg="httpretry: giving up"`))
			assert.Equal(t, c.debugs+c.warning, strings.Count(logged.String(), "method=GET host=api.test"))
		})
	}
}

func TestTheDefaultLoggerIsLookedUpLate(t *testing.T) {
	rt := httpretry.NewTransport(script(status(503)), noDelay, httpretry.Logger(nil))
	var logged bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	do(rt, get(t.Context()))
	assert.Contains(t, logged.String(), "status=503 reason=attempts")
}

func TestSecretsStayOut(t *testing.T) {
	const target = "http://SECRET:SECRET@api.test/hooks/SECRET?token=SECRET"
	for _, quote := range []func(*url.URL) error{
		func(u *url.URL) error { return &url.Error{Op: "Get", URL: u.String(), Err: errReset} },
		func(u *url.URL) error { return fmt.Errorf("fetching %s: %w", u.Redacted(), errReset) },
		func(u *url.URL) error { return fmt.Errorf("GET %s: %w", u.RequestURI(), errReset) },
	} {
		var logged bytes.Buffer
		base := roundTripper(func(r *http.Request) (*http.Response, error) { return nil, quote(r.URL) })
		rt := httpretry.NewTransport(base, noDelay, logTo(&logged, slog.LevelDebug))
		err := do(rt, request(t.Context(), http.MethodGet, target, nil, "Authorization", "SECRET")).err
		require.ErrorIs(t, err, errReset)
		assert.Contains(t, logged.String(), "reset")
		assert.NotContains(t, logged.String()+err.Error(), "SECRET")
	}
}

func TestPeek(t *testing.T) {
	text := randomText(1, 100*kib)
	for n, want := range map[int]int{-1: 0, 0: 0, 10: 10, mib: 64 * kib} {
		var seen []byte
		got := do(httpretry.NewTransport(script(withBody(429, text)), peekInto(&seen, n)), get(t.Context()))
		assertSameBytes(t, text[:want], string(seen))
		assertSameBytes(t, text, got.body)
	}
	assert.Nil(t, httpretry.Event{}.Peek(1))

	virtual(t, "is capped in time", func(t *testing.T) {
		pr, pw := io.Pipe()
		go func() {
			_, _ = io.WriteString(pw, "early")
			time.Sleep(time.Minute)
			_, _ = io.WriteString(pw, ", late")
			_ = pw.Close()
		}()
		var seen []byte
		began := time.Now()
		base := roundTripper(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: 200, Body: pr}, nil })
		resp, err := httpretry.NewTransport(base, peekInto(&seen, 100)).RoundTrip(get(t.Context()))
		assert.Equal(t, sec, time.Since(began))
		assert.Equal(t, "early", string(seen))
		assert.Equal(t, "early, late", read(resp, err).body)
	})
}

func TestDiscardedResponsesAreClosedOnce(t *testing.T) {
	for _, size := range []int{0, kib, mib} {
		var bodies []*stream
		base := roundTripper(func(*http.Request) (*http.Response, error) {
			bodies = append(bodies, streamOf(randomText(1, size)))
			return &http.Response{StatusCode: 503, Body: bodies[len(bodies)-1]}, nil
		})
		assert.Len(t, do(httpretry.NewTransport(base, noDelay), get(t.Context())).body, size)
		require.Len(t, bodies, 4)
		for _, body := range bodies {
			body.requireClosedOnce(t)
		}
	}
}
