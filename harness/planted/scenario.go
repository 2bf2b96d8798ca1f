package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
)

// huntByScenario runs the bug's scenario with the bug, which must fail, and without it, which must pass.
func huntByScenario(dir string, b bug) error {
	failures, err := perform(dir, b)
	if err != nil {
		return err
	}
	if len(failures) == 0 {
		return fmt.Errorf("%s survived the scenario %s", b.name, b.scenario)
	}
	fmt.Printf("%-28s%-6d%s: %s\n", b.name, 1, b.scenario, strings.Join(slices.Sorted(maps.Keys(failures)), ", "))
	if failures, err = perform(dir, bug{name: "sound", scenario: b.scenario}); err == nil && len(failures) > 0 {
		return fmt.Errorf("%s fails without %s too: %v", b.scenario, b.name, failures)
	}
	return err
}

// perform returns the checkers that failed, with their reasons.
func perform(dir string, b bug) (map[string]string, error) {
	binary, err := build(dir, b)
	if err != nil {
		return nil, err
	}
	output, exit := exec.Command(binary, "harness", "run", b.scenario, "--seed=1", "--json", "--dir", dir).Output()
	var result struct{ Failures map[string]string }
	if err := json.Unmarshal(output, &result); err != nil {
		return nil, fmt.Errorf("%s gave no result (%w): %w", b.scenario, exit, err)
	}
	return result.Failures, nil
}
