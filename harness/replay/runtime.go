package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/steadfs/steadfs/harness/internal/overlay"
)

// seedVariable carries the seed to the edited runtime.
const seedVariable = "STEADFS_REPLAY_SEED"

// environment is what the edits rely on: one goroutine runs at a time, and garbage
// is collected only when the simulation asks, with all its goroutines at rest.
var environment = []string{"GOMAXPROCS=1", "GOGC=off", "GOMEMLIMIT=off", "GODEBUG="}

// edits take every choice that Go leaves to chance, and give it to the seed. The
// simulation's goroutines are those in a synctest bubble. The others, such as the
// collector's, run at unpredictable moments, and so must change nothing for those.
var edits = []overlay.Edit{
	// Random numbers: package rand, and the layout and order of maps. The runtime
	// holds a lock or is on its own stack when it draws for itself.
	{File: "runtime/rand.go", Old: "func rand() uint64 {", New: `func rand() uint64 {
	if gp := getg(); gp == gp.m.curg && gp.m.locks == 0 {
		if gp.bubble != nil {
			return replayRand()
		}
		return splitMix(&outsideState)
	}`},
	{File: "runtime/rand.go", Old: "var readRandomFailed bool", New: `var readRandomFailed bool

var replayState, outsideState uint64

func replayRand() uint64 {
	if replayState == 0 {
		for _, digit := range gogetenv("` + seedVariable + `") {
			replayState = splitMix(&replayState) + uint64(digit)
		}
	}
	return splitMix(&replayState)
}

func splitMix(state *uint64) uint64 {
	*state += 0x9e3779b97f4a7c15
	x := (*state ^ *state>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}`},
	{File: "runtime/alg.go", Old: "hashkey[i] = uintptr(bootstrapRand())", New: "hashkey[i] = uintptr(splitMix(&outsideState))"},
	{File: "runtime/alg.go", Old: "\tkey[i] = bootstrapRand()", New: "\tkey[i] = splitMix(&outsideState)"},

	// The case that a select takes, and the order of timers that are due together.
	{File: "runtime/select.go", Old: "cheaprandn(uint32(norder + 1))", New: "randn(uint32(norder + 1))"},
	{File: "runtime/time.go", Old: "t.rand = cheaprand()", New: "t.rand = uint32(replayRand())"},

	// The scheduler. A goroutine that another wakes may run next, by the toss of a coin.
	// Otherwise it joins the global queue, which never overflows and is served in order.
	{File: "runtime/proc.go", Old: "func runqput(pp *p, gp *g, next bool) {", New: `func runqput(pp *p, gp *g, next bool) {
	if gp.bubble != nil {
		if waker := getg().m.curg; waker != nil && waker.bubble != nil && pp.runnext == 0 && replayRand()&1 == 0 {
			pp.runnext.set(gp)
			return
		}
		lock(&sched.lock)
		globrunqput(gp)
		unlock(&sched.lock)
		return
	}
	next = false`},
	{File: "runtime/proc.go", Old: "pp.schedtick%61 == 0 &&", New: "false &&"},

	// Real time neither preempts a goroutine nor decides who gets a mutex.
	{File: "runtime/proc.go", Old: "func retake(now int64) uint32 {", New: "func retake(now int64) uint32 {\n\tif true {\n\t\treturn 0\n\t}"},
	{File: "runtime/sema.go", Old: "func internal_sync_nanotime() int64 {\n\treturn nanotime()", New: "func internal_sync_nanotime() int64 {\n\treturn 1"},

	// A context keeps its children in a map by address. Cancel them oldest first.
	{File: "context/context.go", Old: "\t\"sync\"\n", New: "\t\"maps\"\n\t\"slices\"\n\t\"sync\"\n"},
	{File: "context/context.go", Old: "children map[canceler]struct{}", New: "born int\n\tchildren map[canceler]int"},
	{File: "context/context.go", Old: "make(map[canceler]struct{})", New: "make(map[canceler]int)"},
	{File: "context/context.go", Old: "p.children[child] = struct{}{}", New: "p.born++\n\t\t\tp.children[child] = p.born"},
	{
		File: "context/context.go", Old: "for child := range c.children {",
		New: "for _, child := range slices.SortedFunc(maps.Keys(c.children), func(a, b canceler) int { return c.children[a] - c.children[b] }) {",
	},

	// Sessions journal these, so their lengths move the ends of segments.
	{File: "os/exec.go", Old: "return syscall.Getpid()", New: "return 1"},
	{File: "os/sys.go", Old: "return hostname()", New: `return "simulated", nil`},
}

// goEnv is a setting of the installed toolchain.
func goEnv(name string) (string, error) {
	value, err := exec.Command("go", "env", name).Output()
	if err != nil {
		return "", fmt.Errorf("go env %s: %w", name, err)
	}
	return strings.TrimSpace(string(value)), nil
}

// editRuntime returns the installed toolchain's files as edited.
func editRuntime() (map[string]string, error) {
	root, err := goEnv("GOROOT")
	if err != nil {
		return nil, err
	}
	texts, err := overlay.Apply(filepath.Join(root, "src"), edits)
	if err != nil {
		return nil, fmt.Errorf("%w: use the Go release of go.mod, or bring harness/replay/runtime.go up to date", err)
	}
	return texts, nil
}
