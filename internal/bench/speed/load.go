package main

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// load returns how long n requests for each caller take.
func (r *rig) load(request func(lane int) error, n int) (time.Duration, error) {
	if r.pool > 0 {
		return steadily(r.pool, request, n)
	}
	var err error
	began := time.Now()
	for i := 0; i < n && err == nil; i++ {
		if r.fanOut > 0 {
			err = together(r.fanOut, request)
		} else {
			err = request(0)
		}
	}
	return time.Since(began), err
}

// steadily keeps all callers busy, and starts the clock only once each has had an
// answer. Before that, a pool is a fan-out.
func steadily(callers int, request func(lane int) error, n int) (time.Duration, error) {
	var underWay, answers atomic.Int64
	var began, ended time.Time
	var over atomic.Bool
	err := together(callers, func(lane int) error {
		defer over.Store(true)
		err := request(lane)
		underWay.Add(1)
		for ; err == nil && !over.Load(); err = request(lane) {
			if underWay.Load() < int64(callers) {
				runtime.Gosched() // in memory, nothing else would let the others start
				continue
			}
			switch int(answers.Add(1)) - 1 {
			case 0:
				began = time.Now()
			case n * callers:
				ended = time.Now()
				return nil
			}
		}
		return err
	})
	return ended.Sub(began), err
}

// together calls f for every lane at once, and returns one of the errors.
func together(callers int, f func(lane int) error) error {
	errs := make([]error, callers)
	var running sync.WaitGroup
	for lane := range errs {
		running.Go(func() { errs[lane] = f(lane) })
	}
	running.Wait()
	return cmp.Or(errs...)
}
