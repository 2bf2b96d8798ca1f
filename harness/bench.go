package harness

import (
	"context"

	"github.com/steadfs/steadfs/harness/internal/bench"
)

type (
	// BenchOptions adjusts Bench.
	BenchOptions = bench.Options
	// BenchResult is one workload's figure.
	BenchResult = bench.Result
)

// Bench times common workloads below dir, on any filesystem, and passes each
// result to report as it comes.
func Bench(ctx context.Context, dir string, o BenchOptions, report func(BenchResult)) error {
	return bench.Run(ctx, dir, o, report)
}
