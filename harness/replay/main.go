// Command replay runs seeds of the simulation so that each gives the same history
// every time. Run it from the module's root.
//
// Go leaves the order of goroutines, selects and maps to chance. So the simulation is
// built with an edited runtime, which exists only in a build overlay, and each seed
// gets a process of its own. A history is known by its fingerprint: a hash of every
// line that the nodes logged and of every call, with its answer and its times.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/overlay"
)

var (
	first    = flag.Uint64("seed", 1, "the first seed")
	seeds    = flag.Uint64("seeds", 1, "how many seeds to run")
	duration = flag.Duration("duration", 30*time.Second, "each seed's virtual time under faults")
	storm    = flag.Bool("storm", false, "depose one active after another, instead of overlapping every kind of fault")
	twice    = flag.Bool("twice", false, "run each seed twice, and fail unless it gives the same history")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	if flag.NArg() > 0 {
		return fmt.Errorf("%q is not a flag: see -help", flag.Arg(0))
	}
	dir, err := os.MkdirTemp("", "steadfs-replay-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	binary := filepath.Join(dir, "sim.test")
	if err := build(binary); err != nil {
		return err
	}
	for seed := *first; seed < *first+*seeds; seed++ {
		err = errors.Join(err, try(binary, seed))
	}
	return err
}

func build(binary string) error {
	texts, err := editRuntime()
	if err != nil {
		return err
	}
	cache, err := goEnv("GOMODCACHE")
	if err != nil {
		return err
	}
	for path := range texts {
		if strings.HasPrefix(path, cache+"/") {
			return fmt.Errorf("go allows no overlay on a toolchain that it has downloaded into %s: install that release, and put it on $PATH", cache)
		}
	}
	return overlay.Build(binary, "./harness/internal/sim", texts, "test", "-c", "-vet=off")
}

// try runs a seed. One that fails is always run again, to show that it replays.
func try(binary string, seed uint64) error {
	summary, output, failure := simulate(binary, seed)
	fmt.Printf("seed %d: %s\n", seed, summary)
	if failure != nil {
		fmt.Print(output)
		failure = fmt.Errorf("seed %d fails (%w); repeat it with: go run ./harness/replay -seed %d -duration %s -storm=%t", seed, failure, seed, *duration, *storm)
	}
	if failure != nil || *twice {
		if again, _, _ := simulate(binary, seed); again != summary {
			return errors.Join(failure, fmt.Errorf("seed %d does not replay, and gave %s: see \"Replay\" in docs/testing.md", seed, again))
		}
	}
	return failure
}

var summaryLine = regexp.MustCompile(`history [0-9a-f]+ of .*`)

func simulate(binary string, seed uint64) (summary, output string, err error) {
	test := "TestFaults"
	if *storm {
		test = "TestStorm"
	}
	cmd := exec.Command(binary, "-test.v", "-test.run=^"+test+"$", "-test.timeout=30m", "-collect", fmt.Sprint("-duration=", *duration), fmt.Sprint("-seed=", seed))
	cmd.Env = slices.Concat(os.Environ(), environment, []string{fmt.Sprint(seedVariable, "=", seed)})
	printed, err := cmd.CombinedOutput()
	if summary = string(summaryLine.Find(printed)); summary == "" {
		return "no history", string(printed), errors.Join(err, errors.New("the simulation did not reach its end"))
	}
	return summary, string(printed), err
}
