// Package admission decides whether an attempt may start, and when. It knows nothing
// of HTTP. A call opens a [Pass], asks it before each attempt, and reports how each ended.
//
// # The budget
//
// Each host has a bucket of tokens. A retry spends one and a success earns 2.5, so a
// host that mostly answers has its failures retried as if there were no budget. One
// that answers nothing earns nothing: its retries wait in a line, and now and then one
// goes as a probe. First attempts never wait, and their successes release the line.
//
// A host is down once every attempt for half a second has failed. It is rationed, so
// that a success earns almost nothing, while it looks overloaded: its latest answer
// took three times its usual latency, or its line stands in spite of successes.
//
// A request is owed more attempts than its policy's four while its failures seem to be
// the host's and not its own: it has waited in line, or nothing has succeeded since it
// began, or most first attempts are failing, or those that follow a give-up are. Retries
// after a rate limit have a line and a bucket of their own.
//
// # Pace
//
// The calls that share a key share a rate limit. A refusal closes the key until the
// reset. Calls then go in order, at a rate that is learned from what the server accepts.
// Accepted requests pay for a few stray refusals, which leave the key open.
//
// # Hedges
//
// Every call that could be hedged earns a small share of a hedge.
//
// A success on a healthy host takes no lock. Nothing runs while nobody waits.
package admission

import (
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

// enrolEvery limits how often a host that has never failed gets a record, which it
// needs only for its usual latency. A crawler's many hosts then cost next to nothing.
const enrolEvery = 10 * time.Millisecond

// Controller holds the state of one client's hosts and keys. The zero Controller is ready.
type Controller struct {
	hosts   table.Table[host]
	enrolAt atomic.Int64 // when the next host that has not failed may get a record
	limits  table.Table[limit]
	hedges  allowance // so that many hosts cannot each spend their initial credit
}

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
	Pending // the host is still at work on an earlier attempt
)

// Outcome is how an attempt ended.
type Outcome struct {
	Kind       Kind
	Start, End clock.Time    // End is zero if the clock was not read
	Hold       time.Duration // how long the rate limit is closed
	Exhausted  bool          // the server says that nothing remains of it
	Final      bool          // no retry is wanted
	Last       bool          // the policy's count allows no more attempts
}

// Terms bound a wait.
type Terms struct {
	Began            clock.Time    // the call
	Schedule         time.Duration // what the call's own delays add up to
	Deadline, Cutoff clock.Time    // an attempt must start before both
	MaxHold          time.Duration // the longest wait for a rate limit to reset
	UntilCutoff      bool          // the caller would wait for the host until Cutoff
	InHandler        bool          // the call holds up a server's handler
}

// Answer is the end of a wait.
type Answer uint8

// The answers.
const (
	Admitted    Answer = iota // the attempt may start
	HostFailing               // the host did not recover within the terms
	LimitClosed               // the rate limit does not open within the terms
)
