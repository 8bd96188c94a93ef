package httpretry

import (
	"errors"
	"io"
	"net/http"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/resume"
)

// Resume sets whether the body of a successful GET continues after a break, while
// the caller keeps reading. The default is on. The response needs an ETag or a
// Last-Modified, and must not be an event stream.
//
// A continuation is accepted only after it has reproduced bytes that were already
// delivered: it is a range that starts before the break, or else the whole response
// again. The caller gets the exact bytes of one response, or an error that wraps the
// one that broke the body.
//
// A resume that brings new bytes starts the count of [MaxAttempts] again, and
// [MaxElapsed] starts again at each break.
func Resume(on bool) Option {
	return set(func(s settings) settings { s.resumes = on; return s })
}

// mayResume reports whether a break in resp, the call's result, could be resumed.
func mayResume(p *policy, x *exchange, resp *http.Response) bool {
	return p.resumes && p.maxAttempts > 1 && x.idempotent && x.saved.Method() == http.MethodGet &&
		resp != nil && resume.Possible(resp) && !x.saved.HasBody() && !isUpgrade(x)
}

// resumer keeps the Resume method out of Transport's exported ones.
type resumer Transport

// Resume is the driver that continues a body. It runs a call with the break as the
// failure of the last attempt, and again for each detour that the break asks for.
func (t *resumer) Resume(b *resume.Break) (*http.Response, error) {
	var c call
	var last result
	p, x, original := &c.policy, &c.exchange, b.Original()
	x.scope, x.check, x.servedBy = t.layers.resolve(p, original), b.Check, b.Member
	if p.invalid != nil {
		return nil, matchingBoth(b.Err, p.invalid)
	}
	defer c.close(&last)
	c.open(t.core, original, b.Request())

	last = result{attempt: attempt{number: b.Attempts, start: clock.Now(), member: b.Member}, err: b.Err}
	last.gaveUpInside = gaveUpInside(&last)
	c.judge(&last)
	if !last.failed() {
		return nil, b.Err
	}
	s := c.run(&last)
	for pinned := false; s.reason == "" && last.err != nil && !last.gaveUpInside && !x.interrupt().Fired(); {
		detour := b.Detour()
		if !detour && (pinned || last.member == b.Member) {
			break
		}
		// Another member that cannot continue the body says nothing of the one that served it.
		pinned = pinned || !detour
		x.use(p, b.Request())
		if pinned {
			x.route.Pin()
		}
		last = result{attempt: attempt{number: last.number - 1}} // a detour takes the place of the attempt that led to it
		s = c.run(&last)
	}
	if s.reason == "" && last.err == nil && last.resp != nil {
		b.Source = resume.Source{Attempts: last.number, Member: last.member}
		return last.handOver(x, false), nil
	}
	if last.gaveUpInside {
		return nil, matchingBoth(hideEOF(last.err), b.Err)
	}
	return nil, giveUpResuming(p, x, &last, s, b.Err)
}

// giveUpResuming returns the error for the reader of a body that broke with the given one.
func giveUpResuming(p *policy, x *exchange, last *result, s stop, broke error) error {
	if s.reason == "" {
		s = x.unlessCanceled(stop{reason: ReasonFinal})
	}
	observeGiveUp(p, x, last, s)
	err := failureOf(last)
	if s.reason == ReasonCanceled {
		err = matchingBoth(contextError(x.ctx), err)
	}
	err = matchingBoth(broke, hideEOF(err))
	if last.number == 1 && s.reason != ReasonCanceled {
		return err
	}
	return newError(x, last.number, s, err)
}

// hideEOF keeps only the text of an error that a reader could take for the end of
// the body.
func hideEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return errors.New(err.Error())
	}
	return err
}
