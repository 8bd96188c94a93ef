package soak

import (
	"fmt"
	"sync"
	"time"

	"github.com/httpretry/httpretry"
)

// events adds up what the hooks see. Its times say where a slow run went.
type events struct {
	mu     sync.Mutex
	counts httpretry.Stats

	attempting, backingOff time.Duration
	paced, queued          time.Duration // before first attempts, and before others
	longestPaced           time.Duration
}

func (v *events) hooks() httpretry.Option {
	locked := func(f func(httpretry.Event)) func(httpretry.Event) {
		return func(e httpretry.Event) {
			v.mu.Lock()
			defer v.mu.Unlock()
			f(e)
		}
	}
	return httpretry.Options(
		httpretry.OnAttempt(locked(v.attempt)),
		httpretry.OnRetry(locked(func(e httpretry.Event) { v.backingOff += e.Wait })),
		httpretry.OnGiveUp(locked(func(e httpretry.Event) {
			v.counts.GiveUps++
			v.queued += e.Queued
		})),
	)
}

func (v *events) attempt(e httpretry.Event) {
	v.attempting += e.Took
	switch {
	case e.Resuming:
		v.counts.Resumes++
	case e.Hedge:
		v.counts.Hedges++
	case e.Attempt > 1:
		v.counts.Retries++
	default:
		v.paced, v.longestPaced = v.paced+e.Queued, max(v.longestPaced, e.Queued)
		return
	}
	v.queued += e.Queued
}

func (v *events) stats() httpretry.Stats {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.counts
}

func (v *events) times() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return fmt.Sprintf("%.0f s in attempts, %.0f s in backoff, %.0f s queued for a retry, and %.0f s held by Pace for a first attempt (the longest for %.1f s)",
		v.attempting.Seconds(), v.backingOff.Seconds(), v.queued.Seconds(), v.paced.Seconds(), v.longestPaced.Seconds())
}
