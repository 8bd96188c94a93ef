package httpretry

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/resume"
)

// observeAttempt tells the log and the hooks how an attempt has ended.
func observeAttempt(p *policy, x *exchange, r *result) {
	logs := !r.uneventful() && p.log().Enabled(x.ctx, slog.LevelDebug)
	if !logs && p.hooks.len() == 0 {
		return
	}
	e := eventOf(x, r, stop{})
	if logs {
		p.log().LogAttrs(x.ctx, slog.LevelDebug, "httpretry: attempt ended", append(attrsOf(x, r, e), timesOf(e)...)...)
	}
	notify(p, e, func(h *hook) func(Event) { return h.onAttempt })
}

// observeRetry tells the log and the hooks of a retry that is planned after wait.
func observeRetry(p *policy, x *exchange, last *result, wait time.Duration) {
	logs := p.log().Enabled(x.ctx, slog.LevelDebug)
	if !logs && p.hooks.len() == 0 {
		return
	}
	e := eventOf(x, last, stop{wait: wait})
	if logs {
		p.log().LogAttrs(x.ctx, slog.LevelDebug, "httpretry: retrying", attrsOf(x, last, e)...)
	}
	notify(p, e, func(h *hook) func(Event) { return h.onRetry })
}

// observeGiveUp tells the log and the hooks that the call has ended without a final answer.
func observeGiveUp(p *policy, x *exchange, last *result, s stop) {
	x.counts.giveUps.Add(1)
	e := eventOf(x, last, s)
	if p.maxAttempts > 1 && p.log().Enabled(x.ctx, slog.LevelWarn) {
		logGiveUp(p.log(), x, last, e)
	}
	notify(p, e, func(h *hook) func(Event) { return h.onGiveUp })
}

// logGiveUp folds the warnings of an outage. A call that may have no warning of its own
// still has its time explained at the Debug level.
func logGiveUp(logger *slog.Logger, x *exchange, last *result, e Event) {
	ctx, attrs := context.WithoutCancel(x.ctx), attrsOf(x, last, e)
	if e.Queued > 0 {
		attrs = append(attrs, slog.Duration("queued", e.Queued))
		logger.LogAttrs(ctx, slog.LevelDebug, "httpretry: queued in vain", attrs...)
	}
	if e.Reason != ReasonCanceled {
		x.folded.Write(string(e.Reason)+" "+hostOf(x, last), func(count int) {
			logger.LogAttrs(ctx, slog.LevelWarn, "httpretry: giving up", append(attrs, slog.Int("give_ups", count))...)
		})
	}
}

// observeHealth logs that a host has gone down or recovered, if it has.
func observeHealth(p *policy, x *exchange, host string, news admission.News) {
	if !news.WentDown && !news.Recovered || p.maxAttempts == 1 {
		return
	}
	level, message := slog.LevelWarn, "httpretry: host is down"
	if news.Recovered {
		level, message = slog.LevelInfo, "httpretry: host has recovered"
	}
	ctx, logger := context.WithoutCancel(x.ctx), p.log()
	x.folded.Write(host, func(int) {
		logger.LogAttrs(ctx, level, message, slog.String("host", host), slog.Duration("outage", news.Outage))
	})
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
func attrsOf(x *exchange, r *result, e Event) []slog.Attr {
	attrs := append(make([]slog.Attr, 0, 10),
		slog.String("method", x.saved.Method()), slog.String("host", hostOf(x, r)),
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

func timesOf(e Event) []slog.Attr {
	attrs := []slog.Attr{slog.Duration("took", e.Took), slog.Duration("queued", e.Queued)}
	if e.Hedge {
		attrs = append(attrs, slog.Bool("hedge", true))
	}
	return attrs
}

// hostOf returns the host that the attempt in r went to.
func hostOf(x *exchange, r *result) string { return cmp.Or(r.member, x.saved.URL().Host) }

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
		return "the body cannot be sent again; use httpretry.Seekable, set Request.GetBody, raise httpretry.BufferLimit or use httpretry.SpillToDisk"
	case e.Reason == ReasonWait:
		return "to wait this long, set httpretry.MaxElapsed"
	}
	return ""
}
