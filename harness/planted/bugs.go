package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// bug is a wrong version of the product.
type bug struct {
	name string
	// scenario is the harness scenario that must catch the bug. Without one, the simulation must.
	scenario string
	edits    []edit
}

// edit replaces the one occurrence of right in a file, named from the module's root.
type edit struct{ file, right, wrong string }

var bugs = []bug{
	{name: "hold-keeps-nothing", scenario: "backup-holds-its-blocks", edits: []edit{{"metadata/internal/state/hold.go", "if keeper == nil {", "if keeper == nil || true {"}}},
	{name: "lost-lock-fences-nobody", scenario: "lost-lock-fences", edits: []edit{{"fuse/caller.go", "	if r.pid == 0 {", "	if true {"}}},
	{name: "stop-leaves-mapped-pages", scenario: "stop-a-busy-mount", edits: []edit{{"fuse/stop.go", "s.kernel.InodeNotify(uint64(inode), 0, 0)", ""}}},
	{name: "unmount-by-path", scenario: "stop-a-replaced-mount", edits: []edit{{"internal/base/mountpoint/mount.go", "p.device == m.device && exists()", "exists()"}}},
	{name: "no-epoch-check", edits: []edit{
		{"journal/internal/node/serve.go", "r.Epoch < state.Promised || ", ""},
		{"journal/confirm.go", "if ids.Epoch(state.Promised) > w.epoch {", "if ids.Epoch(state.Promised) > w.epoch && false {"},
	}},
	{name: "open-znodes", scenario: "zookeeper-access", edits: []edit{{"ha/internal/election/zkaccess.go", "zk.WorldACL(zk.PermRead)...", "zk.WorldACL(zk.PermAll)..."}}},
	{name: "no-journal-sync", edits: []edit{{"journal/internal/store/store.go", "s.file.Sync()", "error(nil)"}}},
	{name: "no-shard-sync", edits: []edit{{"blocks/internal/store/append.go", "a.shard.file.Sync()", "error(nil)"}}},
	{name: "no-retry-deduplication", edits: []edit{{"metadata/internal/state/session.go", "if tx.view.load(key, result) {", "if false {"}}},
	{name: "reads-without-confirmation", edits: []edit{{"metadata/internal/active/term.go", "if err := t.confirm(ctx); err != nil {", "if err := ctx.Err(); err != nil {"}}},
	{name: "commit-on-one-journalnode", edits: []edit{{"journal/writer.go", "matched[(len(matched)-1)/2]", "matched[len(matched)-1]"}}},
	{name: "no-lease-fencing", edits: []edit{{"metadata/internal/state/lease.go", "(!tx.holds(inode, grant) || grant < tx.session.Fence)", "false"}}},
	{name: "no-checksum-check", edits: []edit{{"blocks/internal/chunk/chunk.go", " || binary.BigEndian.Uint32(frames[Size:]) != sum(place, first, frames)", " || place == nil"}}},
}

// apply returns the edited file.
func (e edit) apply(root string) (string, error) {
	source, err := os.ReadFile(filepath.Join(root, e.file))
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(source), e.right); n != 1 {
		return "", fmt.Errorf("%s has %q %d times, not once: bring harness/planted/bugs.go up to date", e.file, e.right, n)
	}
	return strings.Replace(string(source), e.right, e.wrong, 1), nil
}
