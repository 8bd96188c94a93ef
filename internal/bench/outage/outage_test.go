package outage

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

var (
	seeds  = flag.Uint64("seeds", 2, "how many seeds to run each scenario on")
	report = flag.String("report", "", "print every library's figures, and draw the chart in this `file`")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // a run makes little but short-lived garbage
	m.Run()
}

func simulate(t *testing.T, s Scenario, lib peers.Library, seed uint64) (run *Run) {
	t.Helper()
	synctest.Test(t, func(*testing.T) { run = s.Simulate(lib, seed) })
	return run
}

// measure returns each figure's value on each seed, or nil if lib cannot run s.
func measure(t *testing.T, s Scenario, lib peers.Library) [][]float64 {
	t.Helper()
	values := make([][]float64, len(s.Figures))
	for seed := range *seeds {
		run := simulate(t, s, lib, seed)
		if run == nil {
			return nil
		}
		for i, f := range s.Figures {
			values[i] = append(values[i], f.Of(run))
		}
	}
	return values
}

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

func TestTargets(t *testing.T) {
	for _, s := range Scenarios {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			for i, values := range measure(t, s, peers.Ours) {
				f := s.Figures[i]
				t.Logf("%s: %.4g (%.4g to %.4g), target %v", f.Name, mean(values), slices.Min(values), slices.Max(values), f.Target)
				if f.AtLeast {
					assert.GreaterOrEqual(t, mean(values), f.Target, f.Name)
				} else {
					assert.LessOrEqual(t, mean(values), f.Target, f.Name)
				}
			}
		})
	}
}

func TestHedgingCutsTheTail(t *testing.T) {
	unhedged, hedged := simulate(t, Unhedged, peers.Ours, 0), simulate(t, Hedged, peers.Ours, 0)
	assert.GreaterOrEqual(t, unhedged.Took(0.99)/hedged.Took(0.99), 5.0)
}

// The overload is a test only if plain retries fail it.
func TestOverloadDefeatsPlainRetries(t *testing.T) {
	run := simulate(t, Overload, peers.Retryablehttp, 0)
	assert.Less(t, Overload.Figures[1].Of(run), 1.0)
}

func TestReport(t *testing.T) {
	if *report == "" {
		t.Skip("needs -report")
	}
	header := []string{"Scenario", "Figure", "Target"}
	for _, lib := range peers.All {
		header = append(header, lib.Name)
	}
	printRow(header)
	printRow(slices.Repeat([]string{"---"}, len(header)))
	for _, s := range Scenarios {
		for _, row := range rows(t, s) {
			printRow(row)
		}
	}

	var svg bytes.Buffer
	require.NoError(t, Chart(&svg,
		column(t, Outage, Column{Title: "A 5 s outage", From: 5 * sec, To: 10 * sec, End: 15 * sec}),
		column(t, Overload, Column{Title: "An overload: 3 s at quarter speed", From: 5 * sec, To: 8 * sec, End: 60 * sec})))
	require.NoError(t, os.WriteFile(*report, svg.Bytes(), 0o600))
}

func rows(t *testing.T, s Scenario) [][]string {
	t.Helper()
	rows := make([][]string, len(s.Figures))
	for i, f := range s.Figures {
		bound := "≤"
		if f.AtLeast {
			bound = "≥"
		}
		rows[i] = []string{"", f.Name, fmt.Sprintf("%s %.4g", bound, f.Target)}
	}
	rows[0][0] = s.Name
	for _, lib := range peers.All {
		values := measure(t, s, lib)
		for i := range rows {
			cell := "n/a"
			if values != nil {
				cell = strconv.FormatFloat(mean(values[i]), 'g', 4, 64)
			}
			rows[i] = append(rows[i], cell)
		}
	}
	return rows
}

func printRow(cells []string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func column(t *testing.T, s Scenario, c Column) Column {
	t.Helper()
	for _, lib := range peers.All {
		c.Names, c.Runs = append(c.Names, lib.Name), append(c.Runs, simulate(t, s, lib, 0))
	}
	return c
}
