package httpretry

import (
	"cmp"
	"log/slog"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/resume"
)

// observeRetry tells the log and the hooks of a retry that is planned after wait.
func observeRetry(p *policy, x *exchange, last *result, wait time.Duration) {
	logger := p.log()
	logs := logger.Enabled(x.ctx, slog.LevelDebug)
	if !logs && p.hooks.len() == 0 {
		return
	}
	e := eventOf(x, last, stop{wait: wait})
	if logs {
		logger.LogAttrs(x.ctx, slog.LevelDebug, "httpretry: retrying", attrsOf(x, e)...)
	}
	notify(p, e, func(h *hook) func(Event) { return h.onRetry })
}

// observeGiveUp tells the log and the hooks that the call has ended without a final answer.
func observeGiveUp(p *policy, x *exchange, last *result, s stop) {
	e := eventOf(x, last, s)
	logger := p.log()
	if s.reason != ReasonCanceled && p.maxAttempts > 1 && logger.Enabled(x.ctx, slog.LevelWarn) {
		logger.LogAttrs(x.ctx, slog.LevelWarn, "httpretry: giving up", attrsOf(x, e)...)
	}
	notify(p, e, func(h *hook) func(Event) { return h.onGiveUp })
}

// notify calls the hooks that pick finds, oldest first.
func notify(p *policy, e Event, pick func(*hook) func(Event)) {
	for i := range p.hooks.len() {
		if f := pick(p.hooks.at(i)); f != nil {
			f(e)
		}
	}
}

func (p *policy) log() *slog.Logger { return cmp.Or(p.logger, slog.Default()) }

// attrsOf leaves out the text of errors, which may quote the URL or the server.
func attrsOf(x *exchange, e Event) []slog.Attr {
	attrs := append(make([]slog.Attr, 0, 10),
		slog.String("method", x.saved.Method()), slog.String("host", x.saved.URL().Host),
		slog.Int("attempt", e.Attempt), slog.Duration("elapsed", e.Elapsed))
	if e.Response != nil {
		attrs = append(attrs, slog.Int("status", e.Response.StatusCode))
	} else if e.Err != nil {
		attrs = append(attrs, slog.String("error", describe(e.Err)))
	}
	if e.Wait > 0 {
		attrs = append(attrs, slog.Duration("wait", e.Wait))
	}
	if e.Reason != "" {
		attrs = append(attrs, slog.String("reason", string(e.Reason)))
	}
	if hint := hintFor(e); hint != "" {
		attrs = append(attrs, slog.String("hint", hint))
	}
	return attrs
}

func describe(err error) string {
	switch err.(type) { //nolint:errorlint // a wrapper could add text
	case notSent, resume.Mismatch:
		return err.Error()
	}
	_, what := neterr.Classify(err)
	return what
}

// hintFor names the option that would have allowed a retry.
func hintFor(e Event) string {
	const ifSafe = "; if a repeat is safe, use httpretry.Idempotent(true) or httpretry.IdempotencyKey"
	switch {
	case e.Reason == ReasonUnsafe && e.Response != nil && e.Response.StatusCode == http.StatusTooManyRequests:
		return "this 429 may have come after the request took effect, from the application or after a redirect" + ifSafe +
			"; if the server only sends it first, return httpretry.Rejected from a httpretry.Classify rule"
	case e.Reason == ReasonUnsafe:
		return "the request may have taken effect" + ifSafe
	case e.Reason == ReasonBody:
		return "the body cannot be sent again; set Request.GetBody, raise httpretry.BufferLimit or use httpretry.SpillToDisk"
	case e.Reason == ReasonWait:
		return "to wait this long, set httpretry.MaxElapsed"
	}
	return ""
}
