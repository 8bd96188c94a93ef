// Command speed measures httpretry beside its peers and a bare transport, and prints
// three Markdown tables: throughput on loopback, latency under faults, and the time
// and bytes added in memory. Only ratios within one run mean anything.
//
//go:debug x509usefallbackroots=1
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"
)

func main() {
	match := flag.String("run", "", "run only the rows whose `table/name` matches this regular expression; the tables are loopback, faults and memory")
	length := flag.Duration("time", 4*time.Second, "time for a loopback row; one in memory gets a quarter")
	// Most turns this short meet no other process, so their median is sharp. In memory a
	// turn must be long enough to include the garbage collector's work.
	turn := flag.Duration("turn", time.Millisecond, "least time for a turn on loopback; one in memory gets four times that")
	sizes := flag.Float64("sizes", 1, "multiply the size of every body")
	callers := flag.Float64("callers", 1, "multiply every fan-out and pool")
	svg := flag.String("svg", "", "draw the main loopback rows in this `file`")
	flag.Parse()
	filter, err := regexp.Compile(*match)
	check(err)

	fmt.Printf("%s on %s/%s with %d processors\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	var bars []bar
	for _, w := range table(filter, "loopback", loopbackHead, scaled(loopbackRows(), *sizes, *callers)) {
		c, err := compete(w, *length, *turn, minRounds)
		check(err)
		fmt.Println(loopbackRow(w, c))
		if w.charted {
			bars = append(bars, barOf(w, c))
		}
	}
	for _, f := range table(filter, "faults", faultsHead, faultRows()) {
		fmt.Println(faultRow(f, f.run()))
	}
	for _, w := range table(filter, "memory", memoryHead, scaled(memoryRows(), *sizes, *callers)) {
		c, err := compete(w, *length/4, *turn*4, minRounds)
		check(err)
		fmt.Println(memoryRow(w, c))
	}
	if *svg != "" {
		image, err := chart(bars)
		check(err)
		check(os.WriteFile(*svg, image, 0o644))
	}
}

// table returns the rows that match, and prints their heading if there are any.
func table[Row fmt.Stringer](filter *regexp.Regexp, name string, head []string, rows []Row) []Row {
	rows = slices.DeleteFunc(rows, func(r Row) bool { return !filter.MatchString(name + "/" + r.String()) })
	if len(rows) > 0 {
		fmt.Printf("\n%s\n%s\n", line(head...), line(slices.Repeat([]string{"---"}, len(head))...))
	}
	return rows
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
