package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// bug is a wrong version of the product.
type bug struct {
	name  string
	edits []edit
}

// edit replaces the one occurrence of right in a file, named from the module's root.
type edit struct{ file, right, wrong string }

var bugs = []bug{
	{"no-epoch-check", []edit{
		{"journal/internal/node/serve.go", "r.Epoch < state.Promised || ", ""},
		{"journal/confirm.go", "if ids.Epoch(state.Promised) > w.epoch {", "if ids.Epoch(state.Promised) > w.epoch && false {"},
	}},
	{"no-journal-sync", []edit{{"journal/internal/store/store.go", "s.file.Sync()", "error(nil)"}}},
	{"no-shard-sync", []edit{{"blocks/internal/store/append.go", "a.shard.file.Sync()", "error(nil)"}}},
	{"no-retry-deduplication", []edit{{"metadata/internal/state/session.go", "if tx.view.load(key, result) {", "if false {"}}},
	{"reads-without-confirmation", []edit{{"metadata/internal/active/term.go", "if err := t.confirm(ctx); err != nil {", "if err := ctx.Err(); err != nil {"}}},
	{"commit-on-one-journalnode", []edit{{"journal/writer.go", "matched[(len(matched)-1)/2]", "matched[len(matched)-1]"}}},
	{"no-lease-fencing", []edit{{"metadata/internal/state/lease.go", "(!tx.holds(inode, grant) || grant < tx.session.Fence)", "false"}}},
	{"no-checksum-check", []edit{{"blocks/internal/chunk/chunk.go", " || binary.BigEndian.Uint32(frames[Size:]) != sum(place, first, frames)", " || place == nil"}}},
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
