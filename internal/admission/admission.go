// Package admission decides whether an attempt may start, and when. It knows nothing of HTTP.
package admission

import (
	"time"

	"github.com/httpretry/httpretry/internal/budget"
	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/hedge"
	"github.com/httpretry/httpretry/internal/pace"
	"github.com/httpretry/httpretry/internal/table"
)

// Controller holds the state of one client's hosts and keys. The zero Controller is ready.
type Controller struct {
	budget budget.Budget
	pacer  pace.Pacer
	hedger hedge.Hedger
}

// Pass follows one call. It is for one goroutine, and must be closed.
type Pass struct {
	controller *Controller
	host       table.Key
	path       string
	budgeted   bool
	held       bool
	ticket     budget.Ticket
	gate       pace.Gate
	hedges     *hedge.Host
}

// Open returns a Pass for a call to path on a host.
func (c *Controller) Open(host, path string, budgeted bool) Pass {
	return Pass{controller: c, host: table.KeyOf(host), path: path, budgeted: budgeted}
}

// Pace makes the call share a rate limit with the others of that key.
func (p *Pass) Pace(key string, now clock.Time) { p.gate = p.controller.pacer.Gate(key, now) }

// Paced reports whether Pace has been called.
func (p *Pass) Paced() bool { return p.gate.IsSet() }

// Holds reports whether Wait will see to a wait of d that the server asked for.
func (p *Pass) Holds(d time.Duration) bool { return p.held && d <= pace.MaxHold }

// Troubled reports whether the host has failed lately.
func (p *Pass) Troubled() bool { return p.controller.budget.Failing(p.host) }

// Close ends the call.
func (p *Pass) Close() { p.ticket.Close() }

// Kind is what an attempt says of its host.
type Kind uint8

// The kinds of outcome.
const (
	Inconclusive Kind = iota // it was cancelled, or failed for a reason of its own
	Succeeded
	Erred       // the host failed at this request, and may be well otherwise
	Unavailable // the host could not be reached, or said that it cannot serve
	TimedOut
	Limited // a rate limit refused it
)

// Outcome is how an attempt ended.
type Outcome struct {
	Kind       Kind
	Start, End clock.Time    // End may be zero for a success
	Hold       time.Duration // how long the rate limit is closed
	Final      bool          // no retry is wanted
}

// Report records how the attempt that was admitted last has ended.
func (p *Pass) Report(o Outcome) {
	p.held = p.gate.IsSet() && o.Kind == Limited
	switch {
	case !p.gate.IsSet():
	case p.held || o.Hold > 0:
		p.gate.Hold(o.Start, clock.Now(), o.Hold, p.held)
	case o.Kind == Succeeded:
		p.gate.Accepted(o.Start)
	}
	switch {
	case o.Kind == Succeeded && p.ticket.IsOpen():
		p.ticket.Succeeded(o.Start, clock.Now())
	case o.Kind == Succeeded:
		p.controller.budget.Succeeded(p.host, o.Start)
	case o.Final, o.Kind == Inconclusive, p.held:
		p.ticket.Yield()
	default:
		p.open(o.End)
		p.ticket.Failed(o.Start, o.End, o.Kind == TimedOut)
	}
}

func (p *Pass) open(now clock.Time) {
	if !p.ticket.IsOpen() {
		p.ticket = p.controller.budget.Open(p.host, p.path, now)
	}
}

// TryAdmit reports whether an attempt may start at once. If not, the call must Wait.
func (p *Pass) TryAdmit(retry bool, now clock.Time) bool {
	return p.budgetAdmits(retry, now) && (!p.gate.IsSet() || p.gate.TryPass(now))
}

func (p *Pass) budgetAdmits(retry bool, now clock.Time) bool {
	if !retry || !p.budgeted || p.held {
		return true
	}
	p.open(now)
	return p.ticket.TryAdmit()
}

// Terms bound a wait.
type Terms struct {
	Retry, Invited, Last bool
	Began                clock.Time
	Schedule             time.Duration // what the call's own delays add up to
	Deadline, Cutoff     clock.Time    // an attempt must start before both
	MaxHold              time.Duration // the longest wait for a rate limit to reset
}

// Answer is the end of a wait.
type Answer uint8

// The answers.
const (
	Admitted    Answer = iota
	HostFailing        // the host did not recover within the terms
	LimitClosed        // the rate limit does not open within the terms
)

// Wait blocks until an attempt may start, the terms run out or the caller interrupts.
// With LimitClosed comes the time that was still to wait.
func (p *Pass) Wait(terms Terms, interrupt clock.Interrupt) (Answer, time.Duration) {
	if now := clock.Now(); !p.budgetAdmits(terms.Retry, now) {
		deadline := terms.Deadline
		if deadline != clock.Never {
			deadline -= (deadline - now) / 10
		}
		if !p.ticket.Wait(budget.Terms{Invited: terms.Invited, Last: terms.Last, Schedule: terms.Began.Add(terms.Schedule), Limit: min(deadline, terms.Cutoff-1)}, interrupt) {
			return HostFailing, 0
		}
	}
	if !p.gate.IsSet() || p.gate.TryPass(clock.Now()) {
		return Admitted, 0
	}
	p.ticket.Yield()
	ok, left := p.gate.Wait(pace.Terms{Began: terms.Began, Limit: min(terms.Deadline, terms.Cutoff), MaxHold: terms.MaxHold}, interrupt)
	if !ok {
		return LimitClosed, left
	}
	return Admitted, 0
}

// EarnHedge counts a call that could be hedged.
func (p *Pass) EarnHedge(now clock.Time) { p.hedges = p.controller.hedger.Begin(p.host, now) }

// Quantile returns the latency that a share q of the host's answers stay under, or 0.
func (p *Pass) Quantile(q float64) time.Duration { return p.hedges.Quantile(q) }

// Observe records how long a call that could be hedged took to be answered.
func (p *Pass) Observe(took time.Duration) { p.hedges.Observe(took) }

// Fork returns a Pass for the call's hedge. The call must not have failed yet.
func (p *Pass) Fork() Pass { return *p }

// TryHedge reports whether a hedge may start at once, and if so counts it.
func (p *Pass) TryHedge(now clock.Time) bool {
	return !p.Troubled() && (!p.gate.IsSet() || p.gate.TryPass(now)) && p.controller.hedger.Spend(p.hedges)
}
