package scenario

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "repeated-work-is-local",
		Story: "A second git status, grep -r and make on 2,800 files each make at most 20 NameNode calls, also after idling.",
		Needs: []rig.Need{rig.Program("git"), rig.Program("make")}, Limit: 10 * time.Minute,
		Run: repeatedWorkIsLocal,
	})
}

// callsDuring counts the NameNode's calls by method, but for its own.
func callsDuring(c *rig.Cluster, work func()) (total uint64, methods map[string]uint64) {
	before := c.Report().CallsByMethod
	work()
	methods = c.Report().CallsByMethod
	for method := range methods {
		methods[method] -= before[method]
	}
	maps.DeleteFunc(methods, func(method string, count uint64) bool { return count == 0 || method == "Report" })
	for _, count := range methods {
		total += count
	}
	return total, methods
}

func repeatedWorkIsLocal(t *rig.T) {
	const dirs, each, mostCalls = 70, 40, 20
	source := t.NewDir("source")
	for i := range dirs * each {
		dir := filepath.Join(source, fmt.Sprint("dir", i/each))
		t.Must(os.MkdirAll(dir, 0o755))
		t.Must(os.WriteFile(fmt.Sprintf("%s/file%d.c", dir, i), []byte(strings.Repeat(fmt.Sprintln("int line", i), 1+i%1000)), 0o644))
	}
	// make looks for each source's own sources by its built-in rules, and for each in VPATH.
	t.Shell(`cd "$1"; ln -s dir0/file0.c link
		printf 'VPATH = dir0 dir1\nout: $(wildcard dir*/*.c)\n\ttouch out\n' >Makefile; echo out >.gitignore
		git init -q; git add .; git -c user.name=A -c user.email=a@example.com -c gc.auto=0 commit -qm all; git repack -adq`, source).OK()
	c := t.Cluster(rig.Options{})
	c.Steadfs("fs", "put", source, "/tree").OK()
	tree := c.Mount.Path("tree")
	t.Shell(`cd "$1"; git status; make`, tree).OK()

	for _, tool := range []struct{ name, script, want string }{
		{"git status", `git status --porcelain -b`, "## "},
		{"grep -r", `grep -rl 'line 2799' .`, "./dir69/file2799.c\n"},
		{"make", `make`, "up to date"},
	} {
		run := func() {
			got := t.Shell(`cd "$1"; `+tool.script, tree).OK().Stdout
			t.Expect("right-output", strings.Contains(got, tool.want) && strings.Count(got, "\n") == 1, "%s printed %q", tool.name, got)
		}
		c.Mount.Stop()
		c.Mount.Start()
		first, _ := callsDuring(c, run)
		t.Measure("first "+tool.name, float64(first), "calls")
		t.Expect("conclusive", first > mostCalls, "a first %s made only %d calls", tool.name, first)
		for _, idle := range []time.Duration{0, 5 * time.Second} {
			t.Sleep(idle)
			total, methods := callsDuring(c, run)
			t.Step("%s after %v: %v", tool.name, idle, methods)
			t.Measure(fmt.Sprintf("%s after %v", tool.name, idle), float64(total), "calls")
			// Renewals go by the clock, so a slow machine makes more.
			work := total - methods["Poll"] - methods["Renew"]
			t.Expect("local", work <= mostCalls, "%s made %d calls after %v idle: %v", tool.name, work, idle, methods)
		}
	}
}
