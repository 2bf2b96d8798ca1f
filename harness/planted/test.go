package main

import (
	"fmt"
	"os/exec"
	"strings"
)

// huntByTest runs the bug's Go test with the bug, which must fail, and without it, which must pass.
func huntByTest(dir string, b bug) error {
	_, name, _ := strings.Cut(b.test, " ")
	for _, trial := range []struct {
		bug
		verdict string
	}{{b, "FAIL"}, {bug{name: "sound", test: b.test}, "PASS"}} {
		binary, err := build(dir, trial.bug)
		if err != nil {
			return err
		}
		output, _ := exec.Command(binary, "-test.v", "-test.timeout=3m", "-test.run=^"+name+"$").CombinedOutput() // the output has the verdict
		if !strings.Contains(string(output), fmt.Sprintf("--- %s: %s ", trial.verdict, name)) {
			return fmt.Errorf("%s, built as %s, did not %s:\n%s", name, trial.name, trial.verdict, output)
		}
	}
	fmt.Printf("%-28s%-6s%s\n", b.name, "", name)
	return nil
}
