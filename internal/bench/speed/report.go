package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

// The goals.
const (
	shareOfLimit = 0.97
	// From wideFanOut on, over TLS and HTTP/1.1, httpretry is to be timesThePeers as fast.
	wideFanOut, timesThePeers = 40, 5
	// In memory it is to add at most this share of what go-retryablehttp and failsafe-go do.
	shareOfPeers = 0.5
	minSuccess   = 0.99
)

var (
	loopbackHead = []string{"On loopback", "Limit, a request", "Control", "httpretry", "Best peer", "Times the peer", "Goal"}
	faultsHead   = slices.Concat([]string{"Under faults: success, time, attempts a request"}, faultColumns(), []string{"Goal"})
	memoryHead   = []string{"Added in memory: time, bytes (allocations)", "Control", "httpretry", "go-retryablehttp", "failsafe-go", "rehttp", "Goal"}
)

// maxHealthyTime is more than a request with no fault takes on a machine fit to measure on.
const maxHealthyTime = 100 * time.Millisecond

// goals collects the verdicts of a row.
type goals struct{ missed, unclear []string }

// tolerableNoise is a share of the goal.
const tolerableNoise = 0.03

// atLeast calls a result unclear if it is within the noise of the goal, and either
// falls short or is too noisy to trust.
func (g *goals) atLeast(name string, got, want, noise float64) {
	switch {
	case got+noise < want:
		g.missed = append(g.missed, name)
	case got < want, got-noise < want && noise > tolerableNoise*want:
		g.unclear = append(g.unclear, name)
	}
}

func (g *goals) String() string {
	switch {
	case len(g.missed) > 0:
		return "missed: " + strings.Join(g.missed, ", ")
	case len(g.unclear) > 0:
		return "within noise: " + strings.Join(g.unclear, ", ")
	}
	return "met"
}

func (c *contest) fastestPeer() *contestant {
	return slices.MaxFunc(c.peers, func(a, b *contestant) int { return cmp.Compare(a.estimate(share).value, b.estimate(share).value) })
}

func loopbackRow(w workload, c *contest) string {
	fastest := c.fastestPeer()
	control, ours, peer := c.control.estimate(share), c.ours.estimate(share), fastest.estimate(share)
	noise := max(ours.noise, math.Abs(control.value-1))
	var g goals
	g.atLeast("limit", ours.value, shareOfLimit, noise)
	g.atLeast("peer", ours.value+math.Hypot(noise, peer.noise), peer.value, 0) // this goal allows for noise itself
	if w.via == overTLS && w.fanOut >= wideFanOut && !w.tunedPool {
		g.atLeast("fan-out", ours.value, timesThePeers*peer.value, math.Hypot(noise, timesThePeers*peer.noise))
	}
	percent := func(e estimate) string { return fmt.Sprintf("%.1f%% ±%.1f", 100*e.value, 100*e.noise) }
	return line(w.String(), duration(c.limit.estimate(ownTime).value), percent(control), percent(ours),
		percent(peer)+" "+fastest.name, fmt.Sprintf("%.2f", ours.value/peer.value), g.String())
}

func memoryRow(w workload, c *contest) string {
	cells := []string{w.String(), duration(c.control.estimate(addedTime).value), added(c.ours)}
	var rivals []*contestant
	for _, lib := range peers.All[1:] {
		i := slices.IndexFunc(c.peers, func(p *contestant) bool { return p.name == lib.Name })
		if i < 0 {
			cells = append(cells, "-")
			continue
		}
		cells = append(cells, added(c.peers[i]))
		if lib.Name != peers.Rehttp.Name {
			rivals = append(rivals, c.peers[i])
		}
	}
	if !w.sameWork() {
		return line(append(cells, "none: the peers do less")...)
	}
	var g goals
	judge := func(name string, of func(pair) float64) {
		least := math.Inf(1)
		for _, rival := range rivals {
			least = min(least, rival.estimate(of).value)
		}
		ours := c.ours.estimate(of)
		g.atLeast(name, shareOfPeers*least, ours.value, max(ours.noise, math.Abs(c.control.estimate(of).value)))
	}
	judge("time", addedTime)
	judge("bytes", addedBytes)
	return line(append(cells, g.String())...)
}

func added(c *contestant) string {
	whole := func(of func(pair) float64) int { return int(math.Round(c.estimate(of).value)) }
	return fmt.Sprintf("%s, %s (%d)", duration(c.estimate(addedTime).value), sizeName(whole(addedBytes)), whole(addedAllocs))
}

// faultRow compares times only with the peers that succeed, since it is quick to fail.
func faultRow(f fault, o outcomes) string {
	cells := []string{f.String()}
	for _, each := range slices.Concat([]*outcome{o.healthy, o.unaided, o.ours, o.again}, o.peers) {
		if each == nil {
			cells = append(cells, "-")
			continue
		}
		cells = append(cells, fmt.Sprintf("%.1f%%, %s, %.2f", 100*each.success, duration(float64(each.time)), each.attempts))
	}
	if o.healthy.success < minSuccess || o.healthy.time > maxHealthyTime {
		return line(append(cells, "void: the machine was overloaded")...)
	}
	var g goals
	g.atLeast("success", min(o.ours.success, o.again.success), minSuccess, math.Abs(o.ours.success-o.again.success))
	for i, peer := range o.peers {
		if peer != nil && peer.success >= minSuccess {
			g.atLeast(peers.All[1+i].Name, peer.time.Seconds(), max(o.ours.time, o.again.time).Seconds(), (o.ours.time - o.again.time).Abs().Seconds())
		}
	}
	return line(append(cells, g.String())...)
}

func line(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |" }

// duration rounds to three digits.
func duration(ns float64) string {
	unit := math.Pow(10, math.Floor(math.Log10(math.Abs(ns)+1))-2)
	return time.Duration(ns).Round(time.Duration(unit)).String()
}
