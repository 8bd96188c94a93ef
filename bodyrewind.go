package httpretry

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/replay"
)

// BufferLimit sets how many bytes of a request body are recorded in memory for a
// retry. The default is 16 MiB, and 0 records nothing.
//
// Only streams are recorded, while they are sent: a body with GetBody, or a
// regular [os.File], is read again instead. A longer stream goes out whole, once.
// All the recordings of one Transport together take at most 256 MiB, or n if that
// is more.
func BufferLimit(n int64) Option {
	return nonNegative("BufferLimit", n, func(p policy) policy { p.bufferLimit = n; return p })
}

// SpillToDisk records a stream that is past [BufferLimit] in a private temporary
// file in dir, or in [os.TempDir] if dir is "". The stream may have up to limit
// bytes in all. The default, a limit of 0, uses no file.
//
// The file is gone when the upload ends. If it cannot be written, that is logged
// and the upload goes on, but cannot be retried.
func SpillToDisk(dir string, limit int64) Option {
	s := &spill{dir: dir, limit: limit}
	return nonNegative("SpillToDisk", limit, func(p policy) policy { p.spill = s; return p })
}

type spill struct {
	dir   string
	limit int64
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// holdBody takes charge of the request body, unless the base can have it as it is.
func (c *call) holdBody() {
	if !hasBody(c.req) || c.maxAttempts == 1 || replay.FromNewRequest(c.req) {
		return
	}
	limits := replay.Limits{Memory: c.bufferLimit, Quota: &c.t.recordings}
	if c.spill != nil {
		req, logger := c.req, c.log()
		limits.Disk, limits.Dir = c.spill.limit, c.spill.dir
		limits.OnDiskError = func(err error) {
			logger.LogAttrs(context.WithoutCancel(req.Context()), slog.LevelWarn,
				"httpretry: SpillToDisk failed, so this upload cannot be retried",
				slog.String("method", methodOf(req)), slog.String("host", req.URL.Host), slog.Any("error", err))
		}
	}
	c.body = replay.New(c.req, limits)
}

// attachBody gives req, the copy for the next attempt, a body of its own.
func (c *call) attachBody(req *http.Request) {
	switch {
	case c.body != nil:
		if c.body.Attach(req); c.attempt == c.maxAttempts {
			c.body.Release()
		}
	case c.spare != nil:
		req.Body = c.spare
	}
}

// rewind secures the body for a retry. It is the last step before one, since it
// cuts off an upload that the last response may depend on.
func (c *call) rewind() Reason {
	switch {
	case !hasBody(c.req):
		return ""
	case c.body == nil:
		if c.spare = replay.Copy(c.req); c.spare != nil {
			return ""
		}
	case c.body.Rewind(c.interrupt()):
		c.now = clock.Now()
		return ""
	case c.interrupt().Fired():
		return ReasonCanceled
	}
	return ReasonBody
}

// abandonBody closes a body that the base never saw and c.body does not own.
func (c *call) abandonBody() {
	if c.body == nil {
		closeBody(c.req.Body)
	}
}

// releaseBody lets an upload outlive the call only if it got a response.
func (c *call) releaseBody() {
	if c.last.err != nil {
		c.body.Close()
	} else {
		c.body.Release()
	}
}
