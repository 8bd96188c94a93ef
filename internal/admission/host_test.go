package admission

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/clock"
)

// drained returns calls that have failed, and whose retries find no token or probe.
func drained(t *testing.T, c *Controller, kind Kind) []*Pass {
	t.Helper()
	passes := failAll(t, c, 50, kind)
	require.Equal(t, bucket, admitted(passes))
	return passes[bucket:]
}

func TestTokens(t *testing.T) {
	virtual(t, "successes earn them", func(t *testing.T, c *Controller) {
		waiting := drained(t, c, Unavailable)
		succeed(t, c, ms)
		succeed(t, c, ms)
		assert.Equal(t, 5, admitted(waiting))
	})
	virtual(t, "slow successes earn next to none", func(t *testing.T, c *Controller) {
		succeed(t, c, ms)
		waiting := drained(t, c, Unavailable)
		succeed(t, c, 25*ms)
		succeed(t, c, 25*ms)
		assert.Zero(t, admitted(waiting))
	})
	virtual(t, "an attempt that outlasts every failure earns", func(t *testing.T, c *Controller) {
		waiting := drained(t, c, Unavailable) // ten retries are under way
		time.Sleep(2 * outlastMargin)
		assert.Greater(t, admitted(waiting), 2*bucket)
	})
	virtual(t, "a slow timeout takes them all", func(t *testing.T, c *Controller) {
		succeed(t, c, ms)
		waiting := failAll(t, c, 2, Unavailable)
		attempt(t, open(c), Outcome{Kind: TimedOut}, 50*ms)
		assert.Zero(t, admitted(waiting))
	})
	virtual(t, "a rate limit has its own", func(t *testing.T, c *Controller) {
		drained(t, c, Limited)
		assert.Equal(t, 2, admitted(failAll(t, c, 2, Unavailable)))
	})
	virtual(t, "a few errors need none", func(t *testing.T, c *Controller) {
		for _, p := range failAll(t, c, bucket, Erred) {
			for range 3 {
				attempt(t, p, Outcome{Kind: Erred}, ms)
			}
		}
	})
}

func TestWaitingInLine(t *testing.T) {
	// wait makes each call wait, and fail again at once if it is admitted.
	wait := func(passes []*Pass, interrupt clock.Interrupt) chan Answer {
		answers := make(chan Answer, len(passes))
		for _, p := range passes {
			go func() {
				defer p.Close()
				answer, _ := p.Wait(unlimited(), interrupt)
				if answer == Admitted {
					p.Report(&Outcome{Kind: Unavailable, Start: clock.Now()})
				}
				answers <- answer
			}()
		}
		return answers
	}
	virtual(t, "a dead host gets about a probe a second until patience ends", func(t *testing.T, c *Controller) {
		passes, began := failAll(t, c, 100, Unavailable), time.Now()
		answers, count := wait(passes, clock.Interrupt{}), map[Answer]int{}
		for range passes {
			count[<-answers]++
		}
		assert.InDelta(t, bucket+20, count[Admitted], 3)
		assert.InDelta(t, patience, time.Since(began), float64(100*ms))
	})
	virtual(t, "an interruption ends it at once", func(t *testing.T, c *Controller) {
		done := make(chan struct{})
		answers := wait(failAll(t, c, 30, Unavailable), clock.Interrupt{Done: done})
		synctest.Wait()
		require.Len(t, answers, bucket)
		close(done)
		synctest.Wait()
		assert.Len(t, answers, 30)
	})
}

func TestExtension(t *testing.T) {
	last := Outcome{Kind: Unavailable, Last: true}
	for name, want := range map[string]struct {
		kind     Kind
		patience time.Duration
	}{
		"unavailable": {Unavailable, patience},
		"timed out":   {TimedOut, patience},
		"limited":     {Limited, limitedPatience},
	} {
		virtual(t, name, func(t *testing.T, c *Controller) {
			p := open(c)
			attempt(t, p, Outcome{Kind: want.kind, Last: true}, ms)
			assert.Equal(t, clock.Now().Add(want.patience), p.Extension(unlimited()))
		})
	}
	virtual(t, "none for an error", func(t *testing.T, c *Controller) {
		p := open(c)
		attempt(t, p, Outcome{Kind: Erred, Last: true}, ms)
		assert.Zero(t, p.Extension(unlimited()))
	})

	// giveUp makes a call that fails twice around another's success, and reports whether
	// it was owed more.
	giveUp := func(t *testing.T, c *Controller) bool {
		t.Helper()
		p := failAll(t, c, 1, Unavailable)[0]
		defer p.Close()
		succeed(t, c, ms)
		attempt(t, p, last, ms)
		return p.Extension(unlimited()) != 0
	}
	virtual(t, "none while successes follow give-ups", func(t *testing.T, c *Controller) {
		for range 2 * echoesFullAt {
			require.False(t, giveUp(t, c))
			succeed(t, c, ms)
		}
	})
	virtual(t, "some once failures keep following give-ups", func(t *testing.T, c *Controller) {
		for range echoesFullAt {
			require.False(t, giveUp(t, c))
		}
		assert.True(t, giveUp(t, c))
	})
}
