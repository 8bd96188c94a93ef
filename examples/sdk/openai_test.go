package sdk

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

var (
	question = openai.ChatCompletionNewParams{Model: "test", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")}}
	tooFast  = reply(429, `{"error":{"code":"rate_limit_exceeded"}}`, "Retry-After-Ms", "20")
)

func chat(s *server) *openai.ChatCompletionService {
	client := OpenAI(option.WithBaseURL(s.URL), option.WithAPIKey("key"))
	return &client.Chat.Completions
}

func TestOpenAIRetriesItsPosts(t *testing.T) {
	s := serve(t, tooFast, reply(500, `{}`), reply(200, `{"choices":[{"message":{"content":"hello"}}]}`))
	answer, err := chat(s).New(t.Context(), question)
	require.NoError(t, err)
	assert.Equal(t, "hello", answer.Choices[0].Message.Content)
	assert.EqualValues(t, 3, s.calls.Load())
}

func TestOpenAIErrorsKeepTheirCodes(t *testing.T) {
	for code, attempts := range map[string]int{"insufficient_quota": 1, "server_busy": 4} {
		s := serve(t, reply(429, fmt.Sprintf(`{"error":{"code":%q}}`, code), "Retry-After-Ms", "1"))
		_, err := chat(s).New(httpretry.WithPolicy(t.Context(), noDelay), question)
		var apiErr *openai.Error
		require.ErrorAs(t, err, &apiErr)
		assert.Equal(t, code, apiErr.Code)
		assert.EqualValues(t, attempts, s.calls.Load())
	}
}

func TestOpenAIStreamIsNeitherCutNorBuffered(t *testing.T) {
	const timeout = 200 * time.Millisecond
	received := make(chan struct{}, 1)
	s := serve(t, tooFast, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 3 {
			_, _ = fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{\"content\":\"%d\"}}]}\n\n", i)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-received: // each event waits for the client to have the last
			case <-r.Context().Done():
			}
			time.Sleep(timeout / 2)
		}
	})
	ctx := httpretry.WithPolicy(t.Context(), httpretry.AttemptTimeout(timeout), httpretry.BufferResponse(1<<20))
	stream, text := chat(s).NewStreaming(ctx, question), ""
	for stream.Next() {
		text += stream.Current().Choices[0].Delta.Content
		received <- struct{}{}
	}
	require.NoError(t, stream.Err())
	assert.Equal(t, "012", text)
}
