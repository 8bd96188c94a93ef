package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/bench/peers"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

type bodyKind string

const (
	noBody     bodyKind = ""
	bytesBody  bodyKind = "bytes"
	streamBody bodyKind = "stream" // of unknown length
	fileBody   bodyKind = "file"
)

type wire string

const (
	inMemory wire = "memory"
	http1    wire = "HTTP/1.1"
	http2    wire = "HTTP/2"
)

// workload is one row of the table.
type workload struct {
	method string
	body   bodyKind
	size   int
	note   string

	wire     wire
	client   bool // through http.Client, not RoundTrip
	parallel bool
	hosts    int

	retried   bool // the first attempt gets a 503
	reply     int  // bytes in the response
	resumable bool
	job       peers.Job
	context   func(context.Context) context.Context // for httpretry, per request
}

func (w workload) String() string {
	name := w.method
	if w.body != noBody {
		name += fmt.Sprintf(" %s %s", sizeName(w.size), w.body)
	}
	if w.reply > 0 {
		name += " of " + sizeName(w.reply)
	}
	for _, part := range []struct {
		on   bool
		text string
	}{
		{w.resumable, "resumable"},
		{w.retried, "retried"},
		{w.note != "", w.note},
		{w.hosts > 1, fmt.Sprint(w.hosts, " hosts")},
		{w.parallel, "parallel"},
		{w.client, "Client"},
		{w.wire != inMemory, string(w.wire)},
	} {
		if part.on {
			name += ", " + part.text
		}
	}
	return name
}

func sizeName(n int) string {
	switch {
	case n%mib == 0:
		return fmt.Sprint(n/mib, " MiB")
	case n%kib == 0:
		return fmt.Sprint(n/kib, " KiB")
	}
	return fmt.Sprint(n, " B")
}

func get(w workload) workload {
	w.method = http.MethodGet
	return w
}

func put(body bodyKind, size int) workload {
	return workload{method: http.MethodPut, body: body, size: size}
}

func post(size int) workload {
	return workload{method: http.MethodPost, body: bytesBody, size: size}
}

func retried(w workload) workload {
	w.retried, w.job.NoDelay = true, true
	return w
}

// workloads lists the rows, with every body size times scale.
func workloads(scale float64) []workload {
	debug := slog.New(slog.NewJSONHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug}))
	isAPI := func(r *http.Request) bool { return r.URL.Host == "api.test" }
	twice := httpretry.MaxAttempts(2)
	standing := httpretry.WithPolicy(context.Background(), twice)
	spill := put(streamBody, 64*mib)
	spill.note, spill.job.Options = "SpillToDisk", []httpretry.Option{httpretry.SpillToDisk("", 1<<30)}
	keyed := post(kib)
	keyed.note, keyed.job.Options = "IdempotencyKey", []httpretry.Option{httpretry.IdempotencyKey("Idempotency-Key")}

	both := []workload{
		get(workload{}),
		get(workload{parallel: true}),
		get(workload{hosts: 100_000}),
		get(workload{reply: kib}),
		get(workload{reply: kib, resumable: true}),
		get(workload{note: "context policy", context: func(context.Context) context.Context { return standing }}),
		get(workload{note: "new context policy", context: func(ctx context.Context) context.Context { return httpretry.WithPolicy(ctx, twice) }}),
		get(workload{note: "When", job: peers.Job{Options: []httpretry.Option{httpretry.When(isAPI, twice)}}}),
		get(workload{note: "logging", job: peers.Job{Logger: debug}}),
		get(workload{reply: kib, note: "AttemptTimeout", job: peers.Job{AttemptTimeout: time.Minute}}),
		get(workload{note: "Pace", job: peers.Job{Pace: true}}),
		get(workload{reply: kib, note: "Hedge", job: peers.Job{Hedge: time.Minute}}),
		retried(get(workload{})),
		put(bytesBody, 100), put(bytesBody, mib), post(kib), put(streamBody, 3*kib), put(fileBody, 100),
	}
	direct := []workload{
		get(workload{reply: mib, resumable: true}),
		get(workload{reply: kib, note: "StallTimeout", job: peers.Job{Options: []httpretry.Option{httpretry.StallTimeout(time.Minute)}}}),
		get(workload{reply: kib, note: "BufferResponse", job: peers.Job{Options: []httpretry.Option{httpretry.BufferResponse(mib)}}}),
		get(workload{reply: kib, note: "HedgeQuantile", job: peers.Job{HedgeQuantile: 0.95}}),
		get(workload{note: "Pace", parallel: true, job: peers.Job{Pace: true}}),
		retried(get(workload{parallel: true})),
		retried(get(workload{note: "logging", job: peers.Job{Logger: debug}})),
		put(bytesBody, 256*mib), post(100), post(mib), keyed,
		put(streamBody, 100), put(streamBody, 700*kib), put(streamBody, 12*mib), put(streamBody, 256*mib), spill,
		put(fileBody, mib), put(fileBody, 256*mib),
		retried(put(bytesBody, kib)), retried(put(bytesBody, mib)), retried(put(streamBody, 3*kib)),
		retried(put(streamBody, 700*kib)), retried(put(fileBody, mib)),
	}
	loopback := []workload{
		get(workload{reply: kib}), get(workload{reply: kib, parallel: true}), get(workload{reply: 16 * mib, resumable: true}),
		post(kib), put(bytesBody, mib), put(streamBody, 3*kib), put(streamBody, 700*kib), put(fileBody, 16*mib),
	}

	var all []workload
	add := func(rows []workload, via wire, client bool) {
		for _, w := range rows {
			w.wire, w.client, w.size = via, client, int(float64(w.size)*scale)
			all = append(all, w)
		}
	}
	add(both, inMemory, false)
	add(direct, inMemory, false)
	add(both, inMemory, true)
	add(loopback, http1, true)
	add(loopback, http2, true)
	return all
}
