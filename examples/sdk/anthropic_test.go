package sdk

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

const overloadedEvent = "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\",\"message\":\"Overloaded\"}}\n\n"

var greeting = anthropic.MessageNewParams{
	Model: "test", MaxTokens: 10, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("hi"))},
}

func messages(s *server) *anthropic.MessageService {
	client := Anthropic(option.WithoutEnvironmentDefaults(), option.WithBaseURL(s.URL), option.WithAPIKey("key"))
	return &client.Messages
}

func delta(text string) string {
	return fmt.Sprintf("event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"delta\":{\"type\":\"text_delta\",\"text\":%q}}\n\n", text)
}

// events sends the headers and each part by itself, and then calls end unless that is nil.
func events(end http.HandlerFunc, parts ...string) http.HandlerFunc {
	return consumed(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		testkit.Flush(w)
		for _, part := range parts {
			_, _ = io.WriteString(w, part)
			testkit.Flush(w)
		}
		if end != nil {
			end(w, r)
		}
	})
}

func streamed(ctx context.Context, s *server) (text string, err error) {
	stream := messages(s).NewStreaming(ctx, greeting)
	defer func() { _ = stream.Close() }()
	for stream.Next() {
		text += stream.Current().Delta.Text
	}
	return text, stream.Err()
}

func TestAnthropicStreams(t *testing.T) {
	for name, c := range map[string]struct {
		first     http.HandlerFunc
		text, err string
		calls     int
	}{
		"a 529":                           {reply(529, `{}`), "hello", "", 2},
		"an overload inside a 200":        {events(nil, overloadedEvent), "hello", "", 2},
		"an overload in two parts":        {events(testkit.Stall, overloadedEvent[:20], overloadedEvent[20:]), "hello", "", 2},
		"a break before the first event":  {events(abort), "hello", "", 2},
		"silence before the first event":  {events(testkit.Stall), "hello", "", 2},
		"another error":                   {events(nil, "event: error\ndata: {\"error\":{\"type\":\"api_error\"}}\n\n"), "", "api_error", 1},
		"an overload after some text":     {events(nil, delta("he")+overloadedEvent), "he", "overloaded_error", 1},
		"a break after some text":         {events(abort, delta("he")), "he", "unexpected EOF", 1},
		"a model that speaks of overload": {events(nil, delta("overloaded_error")), "overloaded_error", "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serve(t, c.first, events(nil, delta("he"), delta("llo")))
			text, err := streamed(httpretry.WithPolicy(t.Context(), httpretry.AttemptTimeout(2*time.Second)), s)
			if c.err == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.err)
			}
			assert.Equal(t, c.text, text)
			assert.EqualValues(t, c.calls, s.calls.Load())
		})
	}
}

func TestAnthropicOverloadKeepsItsType(t *testing.T) {
	s := serve(t, events(nil, overloadedEvent))
	noWait := httpretry.AdjustWait(func(httpretry.Event) time.Duration { return 0 })
	_, err := streamed(httpretry.WithPolicy(t.Context(), httpretry.MaxAttempts(4), noWait), s)
	var apiErr *anthropic.Error
	require.ErrorAs(t, err, &apiErr)
	assert.EqualValues(t, "overloaded_error", apiErr.Type())
	assert.EqualValues(t, 4, s.calls.Load())
}

func TestAnthropicRuleDoesNotDelayAHealthyStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, model := io.Pipe()
		go func() { _, _ = io.WriteString(model, delta("he")) }() // and then it thinks
		base := roundTripper(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"text/event-stream"}}, ContentLength: -1, Body: body}, nil
		})
		client := &http.Client{Transport: httpretry.NewTransport(base, httpretry.AwaitFirstByte(true), httpretry.Classify(overloaded))}
		began := time.Now()
		resp, err := client.Get("https://api.test/")
		require.NoError(t, err)
		assert.Zero(t, time.Since(began))
		require.NoError(t, resp.Body.Close())
	})
}

func TestAnthropicBatchIsNotCreatedTwice(t *testing.T) {
	s := serve(t, consumed(reply(502, `{}`)))
	_, err := messages(s).Batches.New(t.Context(), anthropic.MessageBatchNewParams{})
	require.Error(t, err)
	assert.EqualValues(t, 1, s.calls.Load())
}
