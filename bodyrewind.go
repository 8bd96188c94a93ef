package httpretry

import (
	"context"
	"io"
	"log/slog"
	"net/http"

	"github.com/httpretry/httpretry/internal/replay"
)

// BufferLimit sets how many bytes of a request body are recorded in memory for a
// retry. The default is 16 MiB, and 0 records nothing.
//
// Only streams are recorded, while they are sent: bytes, strings, a regular
// [os.File], an [io.SectionReader] and a [Seekable] are read again instead. A longer
// stream is retried only through its GetBody. All the recordings of one Transport
// together take at most 256 MiB, or n if that is more.
func BufferLimit(n int64) Option {
	return nonNegative("BufferLimit", n, func(s settings) settings { s.bufferLimit = n; return s })
}

// SpillToDisk records a stream that is past [BufferLimit] in a private temporary
// file in dir, or in [os.TempDir] if dir is "". The stream may have up to limit
// bytes in all. The default, a limit of 0, uses no file.
//
// The file is gone when the upload ends. If it cannot be written, that is logged
// and the upload goes on, but cannot be retried.
func SpillToDisk(dir string, limit int64) Option {
	var to *spill
	if limit > 0 {
		to = &spill{dir: dir, limit: limit}
	}
	return nonNegative("SpillToDisk", limit, func(s settings) settings { s.spill = to; return s })
}

// Seekable returns r as a request body that a retry rewinds in place, at any size and
// with no recording. By using it you promise that r gives the same bytes again after
// a Seek to the offset at which the call found it. An [io.SectionReader] is treated so
// without it.
//
// Seek is never called during a Read. If it fails or lands elsewhere, there is no
// retry. A reader that cannot even tell its offset, such as a pipe, is recorded as any
// stream is. So is the result once it is wrapped in anything but [io.NopCloser].
//
// Closing the result closes r if that is an [io.Closer]. A nil r gives [http.NoBody].
// [http.NewRequest] cannot tell the length, so set ContentLength if you know it.
func Seekable(r io.ReadSeeker) io.ReadCloser {
	if r == nil {
		return http.NoBody
	}
	return replay.Seekable(r)
}

type spill struct {
	dir   string
	limit int64
}

// holdBody takes charge of the request body, within the policy's limits.
func holdBody(p *policy, x *exchange) {
	limits := replay.Limits{Quota: &x.recordings}
	switch {
	case !x.saved.HasBody():
		return
	case p.maxAttempts > 1:
		limits.Memory, limits.Disk = p.bufferLimit, diskOf(p, x)
	case p.attemptTimeout == 0 && p.responseLimit == 0 && !p.awaitsFirstByte: // nothing needs to know how the upload goes
		x.body.Pass(x.req)
		return
	}
	x.body.Hold(x.req, limits)
	if p.attemptTimeout > 0 {
		x.body.Meter()
	}
}

func diskOf(p *policy, x *exchange) *replay.Disk {
	if p.spill == nil {
		return nil
	}
	// The upload may outlast the call.
	ctx, logger, method, host := x.ctx, p.log(), x.saved.Method(), x.saved.URL().Host
	return &replay.Disk{Limit: p.spill.limit, Dir: p.spill.dir, OnError: func(err error) {
		logger.LogAttrs(context.WithoutCancel(ctx), slog.LevelWarn, "httpretry: SpillToDisk failed, so this upload cannot be retried",
			slog.String("method", method), slog.String("host", host), slog.Any("error", err))
	}}
}
