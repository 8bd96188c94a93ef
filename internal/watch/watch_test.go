package watch

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type upload struct{ unblocked atomic.Bool }

func (*upload) Sending() bool { return false }
func (u *upload) Unblock()    { u.unblocked.Store(true) }

func answer(body io.ReadCloser) *http.Response { return &http.Response{StatusCode: 200, Body: body} }

func TestATimeoutEndsTheContextAndLaterTheUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var u upload
		began := time.Now()
		w, ctx := Start(t.Context(), time.Second, &u)
		<-ctx.Done()
		assert.Equal(t, time.Second, time.Since(began))
		assert.False(t, u.unblocked.Load())
		time.Sleep(time.Second + 1)
		assert.True(t, u.unblocked.Load())
		_, err := w.Answered(nil, ctx.Err(), 0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestAnAnswerKeepsTheContextUntilItsBodyEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := Start(t.Context(), time.Second, nil)
		resp, err := w.Answered(answer(io.NopCloser(strings.NewReader("abc"))), nil, 0)
		require.NoError(t, err)
		time.Sleep(time.Hour)
		require.NoError(t, ctx.Err())
		_, err = io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Error(t, ctx.Err())
	})
}

func TestADroppedUploadEndsOnlyAnAttemptWithNoAnswer(t *testing.T) {
	for name, answered := range map[string]bool{"answered": true, "not answered": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w, ctx := Start(t.Context(), 0, new(upload))
				w.Dropped()
				if answered {
					_, _ = w.Answered(answer(io.NopCloser(strings.NewReader(""))), nil, 0)
				}
				time.Sleep(time.Second)
				assert.Equal(t, answered, ctx.Err() == nil)
			})
		})
	}
}

func TestAStallEndsAReadOfAPipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pr, _ := io.Pipe()
		w, _ := Start(t.Context(), 0, nil)
		resp, _ := w.Answered(answer(pr), nil, time.Second)
		_, err := resp.Body.Read(make([]byte, 1))
		require.ErrorContains(t, err, "stalled for 1s")
	})
}
