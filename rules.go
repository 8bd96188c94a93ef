package httpretry

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Verdict says whether a result is worth retrying.
type Verdict int

const (
	// Abstain asks the next rule, and in the end the defaults.
	Abstain Verdict = iota
	// Final hands the result to the caller.
	Final
	// Transient retries if a repeat is safe: the request is idempotent, was
	// never sent, or was refused.
	Transient
	// Rejected says that the request took no effect, and retries whatever the method.
	Rejected
)

// String returns the name of the constant.
func (v Verdict) String() string {
	names := [...]string{Abstain: "Abstain", Final: "Final", Transient: "Transient", Rejected: "Rejected"}
	if v < 0 || int(v) >= len(names) {
		return fmt.Sprintf("Verdict(%d)", int(v))
	}
	return names[v]
}

// A Classifier judges the result of an attempt, successes included, and may name
// the least time to wait before a retry. That wait counts as the server's, and
// holds even if the Classifier abstains.
//
// It may be called from several goroutines at once. It must not read or close
// the response body; [Event.Peek] shows its start.
type Classifier func(Event) (v Verdict, minWait time.Duration)

// Classify adds a rule. Rules run newest first until one does not abstain. No
// rule overrides a limit, a cancellation or a body that cannot be replayed.
func Classify(c Classifier) Option {
	if c == nil {
		return invalid("Classify(nil)", "the classifier must not be nil")
	}
	return Option{hook: &hook{rule: c}}
}

// RetryOnStatus adds a rule that makes these statuses [Transient].
func RetryOnStatus(codes ...int) Option { return statusRule("RetryOnStatus", Transient, codes) }

// StopOnStatus adds a rule that makes these statuses [Final].
func StopOnStatus(codes ...int) Option { return statusRule("StopOnStatus", Final, codes) }

func statusRule(name string, v Verdict, codes []int) Option {
	for _, code := range codes {
		if code < 100 || code > 599 {
			return invalid(fmt.Sprintf("%s(%d)", name, code), "a status must be from 100 to 599")
		}
	}
	codes = slices.Clone(codes)
	return Classify(func(e Event) (Verdict, time.Duration) {
		if e.Response != nil && slices.Contains(codes, e.Response.StatusCode) {
			return v, 0
		}
		return Abstain, 0
	})
}

// RetryOnError adds a rule that makes an error [Transient] if [errors.Is] matches
// it with one of errs.
func RetryOnError(errs ...error) Option {
	if slices.Contains(errs, nil) {
		return invalid("RetryOnError(nil)", "an error must not be nil")
	}
	errs = slices.Clone(errs)
	return Classify(func(e Event) (Verdict, time.Duration) {
		if slices.ContainsFunc(errs, func(target error) bool { return errors.Is(e.Err, target) }) {
			return Transient, 0
		}
		return Abstain, 0
	})
}
