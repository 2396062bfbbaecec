package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
)

// goBenchmark stands for the workload of the allocs measure.
const goBenchmark = "go-test"

var allocations = regexp.MustCompile(`(\S+) allocs/(?:row|op)`)

// countAllocations adds up the Go benchmarks that decode and convert a pgbench row. It measures this checkout,
// whichever binary the other measures ran.
func countAllocations(ctx context.Context) ([]reading, error) {
	total := 0.0
	for _, b := range []struct{ pattern, pkg string }{
		{"^BenchmarkDecode$", "capture/logical"},
		{"^BenchmarkRow$/pgbench_accounts", "apply/mongodb/internal/document"},
	} {
		output, err := exec.CommandContext(ctx, "go", "test", "-run=^$", "-bench="+b.pattern, "-benchtime=100x",
			"github.com/rowtide/rowtide/"+b.pkg).CombinedOutput()
		// A benchmark whose operation is not one row reports allocs/row, which comes first.
		match := allocations.FindSubmatch(output)
		if err != nil || match == nil {
			return nil, fmt.Errorf("%s in %s counted no allocations:\n%s", b.pattern, b.pkg, output)
		}
		count, err := strconv.ParseFloat(string(match[1]), 64)
		if err != nil {
			return nil, err
		}
		total += count
	}
	return []reading{{allocsPerRow, total}}, nil
}
