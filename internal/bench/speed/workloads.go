package main

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/bench/peers"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// source is where the body of a request comes from.
type source string

const (
	noBody     source = ""
	fromBytes  source = "bytes"
	fromStream source = "stream" // of unknown length
	fromFile   source = "file"
	fromSeeker source = "Seekable"
)

// workload is one row of the loopback or the memory table.
type workload struct {
	via       protocol
	method    string // GET by default
	body      source
	size      int  // of the request's body
	reply     int  // bytes in the response
	validator bool // the response has an ETag, so it could be resumed
	retried   bool // each first attempt gets a 503

	// At most one of these is set. The callers of a fan-out start together and all
	// finish before the next; those of a pool keep going.
	fanOut, pool int
	hosts        int // in memory, how many the requests go round

	feature   string // names what the fields below turn on
	job       peers.Job
	policy    []httpretry.Option // for WithPolicy, on each request
	failover  bool
	tunedPool bool // each library is given a tuned transport

	charted bool
}

func loopbackRows() []workload {
	rows := []workload{
		{via: plain, reply: 100},
		{via: overTLS, reply: kib, charted: true},
		{via: http2, reply: kib},

		{via: plain, reply: kib, fanOut: 40, charted: true},
		{via: overTLS, reply: kib, fanOut: 8},
		{via: overTLS, reply: kib, fanOut: 40, charted: true},
		{via: overTLS, reply: kib, fanOut: 40, feature: "WrapClient, with every library on the tuned pool", tunedPool: true, charted: true},
		{via: overTLS, reply: kib, fanOut: 150, charted: true},
		{via: overTLS, reply: kib, fanOut: 500},
		{via: http2, reply: kib, fanOut: 150, charted: true},
		{via: plain, reply: kib, pool: 8},
		{via: overTLS, reply: kib, pool: 64, charted: true},
		{via: plain, reply: kib, pool: 500},
		{via: http2, reply: kib, pool: 500},

		{via: plain, reply: kib, validator: true},
		{via: plain, reply: 256 * mib},
		{via: plain, reply: 16 * mib, validator: true},
		{via: overTLS, reply: 16 * mib, validator: true, charted: true},
		{via: http2, reply: 16 * mib, charted: true},
		{via: http2, reply: 16 * mib, validator: true},

		{via: plain, method: http.MethodPost, body: fromBytes, size: 100},
		{via: overTLS, method: http.MethodPost, body: fromBytes, size: 10 * kib, charted: true},
		{via: http2, method: http.MethodPost, body: fromBytes, size: 10 * kib, pool: 8},
		put(overTLS, fromBytes, 16*mib),
		put(plain, fromStream, 3*kib),
		put(http2, fromStream, 3*kib),
		{via: overTLS, method: http.MethodPut, body: fromStream, size: 700 * kib, charted: true},
		put(http2, fromStream, 12*mib),
		put(plain, fromStream, 256*mib),
		put(plain, fromFile, 256*mib),
		{via: overTLS, method: http.MethodPut, body: fromFile, size: 16 * mib, charted: true},

		{via: plain, reply: kib, retried: true},
	}
	// The cheapest protocol hides the least.
	for _, w := range features() {
		w.via = plain
		rows = append(rows, w)
	}
	return rows
}

func memoryRows() []workload {
	debug := slog.New(slog.NewJSONHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return append([]workload{
		{},
		{pool: 8},
		{hosts: 100_000},
		{reply: kib, validator: true},
		{method: http.MethodPost, body: fromBytes, size: kib},
		put(inMemory, fromBytes, 100),
		put(inMemory, fromBytes, mib),
		put(inMemory, fromStream, 100),
		put(inMemory, fromStream, 3*kib),
		put(inMemory, fromStream, 700*kib),
		put(inMemory, fromFile, 100),
		put(inMemory, fromFile, mib),
		{retried: true},
		{retried: true, feature: "Debug log", job: peers.Job{Logger: debug}},
		{retried: true, method: http.MethodPut, body: fromBytes, size: kib},
		{retried: true, method: http.MethodPut, body: fromStream, size: 700 * kib},
		{reply: kib, feature: "HedgeQuantile", job: peers.Job{HedgeQuantile: 0.95}},
		{method: http.MethodPut, body: fromStream, size: 32 * mib, feature: "SpillToDisk", job: only(httpretry.SpillToDisk("", 1<<40))},
	}, features()...)
}

// features has the options that are measured both on loopback and in memory.
func features() []workload {
	timeout := peers.Job{AttemptTimeout: time.Minute}
	return []workload{
		{reply: kib, feature: "AttemptTimeout", job: timeout},
		{method: http.MethodPut, body: fromFile, size: 4 * mib, feature: "AttemptTimeout", job: timeout},
		{method: http.MethodPut, body: fromSeeker, size: 700 * kib},
		{reply: mib, feature: "StallTimeout", job: only(httpretry.StallTimeout(time.Minute))},
		{reply: 10 * kib, feature: "BufferResponse", job: only(httpretry.BufferResponse(mib))},
		{reply: kib, feature: "AwaitFirstByte", job: only(httpretry.AwaitFirstByte(true))},
		{reply: kib, feature: "Hedge", job: peers.Job{Hedge: time.Minute}},
		{reply: kib, pool: 8, feature: "Pace", job: peers.Job{Pace: true}},
		{method: http.MethodPost, body: fromBytes, size: kib, feature: "IdempotencyKey", job: only(httpretry.IdempotencyKey("Idempotency-Key"))},
		{reply: kib, feature: "WithPolicy", policy: []httpretry.Option{httpretry.MaxAttempts(2)}},
		{reply: kib, feature: "Failover", failover: true},
		{reply: kib, feature: "OnAttempt", job: only(httpretry.OnAttempt(func(httpretry.Event) {}))},
		{reply: kib, retried: true, feature: "AdjustWait", job: only(httpretry.AdjustWait(func(httpretry.Event) time.Duration { return 0 }))},
	}
}

func put(via protocol, body source, size int) workload {
	return workload{via: via, method: http.MethodPut, body: body, size: size}
}

// only is a job that the peers cannot do. They run with their defaults.
func only(opt httpretry.Option) peers.Job { return peers.Job{Options: []httpretry.Option{opt}} }

// sameWork reports whether the peers do all that httpretry does.
func (w workload) sameWork() bool {
	return w.job.Options == nil && w.policy == nil && !w.failover && !w.validator
}

func (w workload) callers() int { return max(w.fanOut, w.pool, 1) }

func scaled(rows []workload, sizes, callers float64) []workload {
	times := func(n int, factor float64) int { return int(math.Ceil(float64(n) * factor)) }
	for i := range rows {
		w := &rows[i]
		w.size, w.reply = times(w.size, sizes), times(w.reply, sizes)
		w.fanOut, w.pool = times(w.fanOut, callers), times(w.pool, callers)
	}
	return rows
}

func (w workload) String() string {
	when := func(on bool, words ...any) string {
		if !on {
			return ""
		}
		return fmt.Sprint(words...)
	}
	parts := []string{
		cmp.Or(w.method, http.MethodGet) + when(w.reply > 0, " ", sizeName(w.reply)) + when(w.body != noBody, " ", sizeName(w.size), " ", w.body),
		when(w.validator, "ETag"),
		when(w.retried, "retried"),
		when(w.fanOut > 0, "fan-out of ", w.fanOut),
		when(w.pool > 0, "pool of ", w.pool),
		when(w.hosts > 0, w.hosts, " hosts"),
		string(w.via),
		w.feature,
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

func sizeName(n int) string {
	switch {
	case n >= mib:
		return fmt.Sprintf("%.4g MiB", float64(n)/mib)
	case n >= kib:
		return fmt.Sprintf("%.4g KiB", float64(n)/kib)
	}
	return fmt.Sprint(n, " B")
}
