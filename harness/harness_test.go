package harness_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/harness"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// binary is steadfs as it ships.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "steadfs-binary-")
	if err == nil {
		binary = filepath.Join(dir, "steadfs")
		build := exec.Command("go", "build", "-o", binary, "../cmd/steadfs")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		err = errors.Join(os.Chmod(dir, 0o755), build.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot build steadfs:", err)
		os.Exit(1)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(dir)
		os.Exit(code)
	}))
}

// perform runs s with a fixed seed. Its directory is kept if the test fails.
func perform(t *testing.T, s harness.Scenario, election string) *harness.Result {
	t.Helper()
	var progress bytes.Buffer
	result, err := harness.Run(context.Background(), s, harness.Settings{Binary: binary, Seed: 1, Election: election, Progress: &progress})
	if errors.Is(err, harness.ErrLacking) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &progress)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("kept %s\n%s", filepath.Dir(result.Report), &progress)
		} else if err := os.RemoveAll(filepath.Dir(result.Report)); err != nil {
			t.Error(err)
		}
	})
	return result
}

func TestScenarios(t *testing.T) {
	for _, s := range harness.Scenarios() {
		if !s.CI {
			continue
		}
		elections := []string{config.ElectionFile}
		if s.BothElections {
			elections = append(elections, config.ElectionZooKeeper)
		}
		for i, election := range elections {
			t.Run(s.Name+[]string{"", "+zookeeper"}[i], func(t *testing.T) {
				for checker, why := range perform(t, s, election).Failures {
					t.Errorf("%s: %s", checker, why)
				}
			})
		}
	}
}

func TestScenariosAreNamedOnceAndTold(t *testing.T) {
	name, seen := regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`), map[string]bool{}
	for _, s := range harness.Scenarios() {
		if !name.MatchString(s.Name) || seen[s.Name] || s.Story == "" {
			t.Errorf("%q needs a name of its own, in lower case with dashes, and a story", s.Name)
		}
		seen[s.Name] = true
	}
}
