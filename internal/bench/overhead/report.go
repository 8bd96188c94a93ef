package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// added is the median, over the rounds, of a cost less the bare transport's.
func added(costs, bare []float64) float64 { return median(differences(costs, bare)) }

func differences(a, b []float64) []float64 {
	d := make([]float64, len(a))
	for i := range a {
		d[i] = a[i] - b[i]
	}
	return d
}

// noise is the half-width of the 95% interval of a median difference between two
// runs of the same code, by McGill's rule.
func noise(a, b []float64) float64 {
	d := slices.Sorted(slices.Values(differences(a, b)))
	return 1.57 * (d[len(d)*3/4] - d[len(d)/4]) / math.Sqrt(float64(len(d)))
}

func row(w workload, results []*result) string {
	base, control, ours, rivals := results[0], results[1], results[2], results[3:]
	ns, bytes := added(ours.ns, base.ns), added(ours.bytes, base.bytes)
	bestNs, bestBytes, fastest := math.Inf(1), math.Inf(1), ""
	for _, r := range rivals {
		if d := added(r.ns, base.ns); d < bestNs {
			bestNs, fastest = d, r.name
		}
		bestBytes = min(bestBytes, added(r.bytes, base.bytes))
	}

	nsNoise, bytesNoise := noise(control.ns, base.ns), max(noise(control.bytes, base.bytes), 1)
	var short []string
	if ns > bestNs/2 && ns > nsNoise {
		short = append(short, "time")
	}
	if bytes > bestBytes/2 && bytes > bytesNoise {
		short = append(short, "bytes")
	}
	throughput := "-"
	if w.wire != inMemory {
		share := 100 * median(base.ns) / (median(base.ns) + ns)
		if throughput = fmt.Sprintf("%.1f%%", share); share < 97 {
			short = append(short, "throughput")
		}
	}
	goal := "met"
	if len(short) > 0 {
		goal = "short: " + strings.Join(short, ", ")
	}
	return fmt.Sprintf("| %v | %v | %v | %v (%s) | %s | %.0f (%.0f) | %.0f | %s | %s | %s |",
		w, duration(median(base.ns)), duration(ns), duration(bestNs), fastest, ratio(ns, bestNs, nsNoise),
		max(bytes, 0), max(added(ours.allocs, base.allocs), 0), max(bestBytes, 0), ratio(bytes, bestBytes, bytesNoise), throughput, goal)
}

func duration(ns float64) time.Duration {
	unit := math.Pow(10, math.Floor(math.Log10(math.Abs(ns)+1))-2) // three digits
	return time.Duration(ns).Round(time.Duration(unit))
}

// ratio gives none to a cost that is lost in the noise.
func ratio(ours, best, noise float64) string {
	if best <= noise {
		return "-"
	}
	return fmt.Sprintf("%.2f", max(ours, 0)/best)
}
