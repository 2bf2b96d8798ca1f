package scenario

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "pipes-and-sockets",
		Story: "Of ten mounts the first reach their servers over pipes and the last over TCP. Both kinds go on when a server freezes or dies.",
		Run:   pipesAndSockets,
	})
}

func pipesOf(pid int) (pipes []string) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, d := range descriptors {
		if target, _ := os.Readlink(d); strings.HasPrefix(target, "pipe:") {
			pipes = append(pipes, target)
		}
	}
	return pipes
}

// pipedTo returns those of some nodes with which a process shares a pipe that neither has inherited.
func pipedTo(pid int, nodes ...*rig.Node) []*rig.Node {
	inherited := pipesOf(os.Getpid())
	own := slices.DeleteFunc(pipesOf(pid), func(pipe string) bool { return slices.Contains(inherited, pipe) })
	return slices.DeleteFunc(slices.Clone(nodes), func(n *rig.Node) bool {
		return !slices.ContainsFunc(pipesOf(n.Pid()), func(pipe string) bool { return slices.Contains(own, pipe) })
	})
}

func pipesAndSockets(t *rig.T) {
	c := t.Cluster(rig.Options{})
	first, last := c.Mount, c.Mount
	for range 9 {
		last = c.AddMount()
	}
	active := c.Active()
	t.Await("pipes to every JournalNode", func() bool { return len(pipedTo(active.Pid(), c.JournalNodes()...)) == 3 })
	t.Expect("story", len(pipedTo(first.Server(), active)) == 1, "the first mount has no pipes to the active")
	t.Expect("story", len(pipedTo(last.Server(), active)) == 0, "the active has pipes to ten mounts")

	content := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	read := func(name string) {
		got, err := os.ReadFile(first.Path(name))
		t.Expect("right-bytes", bytes.Equal(got, content), "%s has %d other bytes (%v)", name, len(got), err)
	}
	for _, name := range []string{"well", "frozen", "dead"} {
		t.Must(os.WriteFile(last.Path(name), content, 0o600))
	}
	read("well")
	sources := pipedTo(first.Server(), c.DataNodes()...)
	if len(sources) < 2 {
		t.Fatalf("a long read has used pipes to %d DataNodes", len(sources))
	}
	sources[0].Freeze()
	read("frozen")
	sources[1].Kill()
	read("dead")
	c.Heal()

	writers := []*rig.Writer{t.StartWriter(first.Dir, "piped"), t.StartWriter(last.Dir, "plain")}
	for _, fault := range []func(*rig.Node){(*rig.Node).Freeze, (*rig.Node).Kill} {
		old := c.Active()
		fault(c.JournalNodes()[0])
		writers[0].AwaitProgress()
		fault(old)
		c.AwaitFailover(old)
		for _, w := range writers {
			w.AwaitProgress()
		}
		c.Heal()
	}
	t.Check("no-errors", writers[1].Stop())
	t.Check("durability", writers[1].Verify(first.Dir))
	finishWriter(t, c, writers[0])
}
