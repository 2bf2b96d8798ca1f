// Command planted shows that the checkers can fail. It builds the product with
// one bug at a time, and runs the bug's scenario or test, or seeds of the simulation, until
// a checker catches it.
//
// A bug exists only in a build overlay: no source file and no shipped binary has
// it. Run it from the module's root, with the names of bugs or with none for all.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/harness/internal/overlay"
)

// maxSeeds is how many seeds a bug may survive before it counts as missed.
const maxSeeds = 40

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "planted:", err)
		os.Exit(1)
	}
}

func run(names []string) (err error) {
	for _, name := range names {
		if !slices.ContainsFunc(bugs, func(b bug) bool { return b.name == name }) {
			return fmt.Errorf("there is no bug named %q: see harness/planted/bugs.go", name)
		}
	}
	dir, err := os.MkdirTemp("", "steadfs-planted-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := os.Chmod(dir, 0o755); err != nil { // scenarios run the binary as other users too
		return err
	}
	fmt.Printf("%-28s%-6s%s\n", "BUG", "SEED", "CAUGHT BY")
	for _, b := range bugs {
		if len(names) == 0 || slices.Contains(names, b.name) {
			err = errors.Join(err, hunt(dir, b))
		}
	}
	return err
}

func hunt(dir string, b bug) error {
	if b.test != "" {
		return huntByTest(dir, b)
	}
	if b.scenario != "" {
		return huntByScenario(dir, b)
	}
	binary, err := build(dir, b)
	if err != nil {
		return err
	}
	for seed := 1; seed <= maxSeeds; seed++ {
		// An error alone is no broken promise of safety.
		if checkers, _ := simulate(binary, seed); slices.ContainsFunc(checkers, func(c string) bool { return c != "no-errors" }) {
			fmt.Printf("%-28s%-6d%s\n", b.name, seed, strings.Join(checkers, ", "))
			control, err := build(dir, bug{name: "none"})
			if err != nil {
				return err
			}
			if checkers, err := simulate(control, seed); err != nil {
				return fmt.Errorf("seed %d fails without %s too, %v: %w", seed, b.name, checkers, err)
			}
			return nil
		}
	}
	return fmt.Errorf("%s survived %d seeds", b.name, maxSeeds)
}

// build returns the path of a program that has the bug: steadfs if the bug names a
// scenario, its test if it names one, and the simulation if not.
func build(dir string, b bug) (string, error) {
	texts, err := b.apply(".")
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, b.name)
	if b.scenario != "" {
		return binary, overlay.Build(binary, "./cmd/steadfs", texts, "build")
	}
	pkg, _, _ := strings.Cut(cmp.Or(b.test, "harness/internal/sim"), " ")
	return binary, overlay.Build(binary, "./"+pkg, texts, "test", "-c", "-vet=off")
}

// apply returns the files that have the bug. root is the module's.
func (b bug) apply(root string) (map[string]string, error) {
	var edits []overlay.Edit
	for _, e := range b.edits {
		edits = append(edits, overlay.Edit{File: e.file, Old: e.right, New: e.wrong})
	}
	texts, err := overlay.Apply(root, edits)
	if err != nil {
		return nil, fmt.Errorf("%s: %w: bring harness/planted/bugs.go up to date", b.name, err)
	}
	return texts, nil
}

var verdict = regexp.MustCompile(`checker ([a-z-]+): `)

// simulate returns the checkers that failed. A crash is an error, but no catch.
func simulate(binary string, seed int) (checkers []string, err error) {
	cmd := exec.Command(binary, "-test.run=TestFaults", "-test.timeout=3m", "-seeds=1", "-duration=30s", fmt.Sprint("-seed=", seed))
	cmd.Env = append(os.Environ(), "TMPDIR="+filepath.Dir(binary))
	output, err := cmd.CombinedOutput()
	for _, match := range verdict.FindAllSubmatch(output, -1) {
		checkers = append(checkers, string(match[1]))
	}
	slices.Sort(checkers)
	return checkers, err
}
