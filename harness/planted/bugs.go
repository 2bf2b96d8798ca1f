package main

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
	{name: "any-voters", scenario: "journal-voters-edited", edits: []edit{{"journal/internal/node/admit.go", "config.Voters(r.GetVoters())); err != nil {", "config.Voters(r.GetVoters())); err != nil && false {"}}},
	{name: "old-copy-trusted", scenario: "journalnode-rolled-back", edits: []edit{
		{"journal/internal/node/admit.go", "state.Counts() && state.FallsShortOf(m) {", "false {"},
		{"journal/rollback.go", "if !best.Before(committed) {", "if true {"},
	}},
	{name: "damage-never-copied-over", scenario: "namenode-damage-heals", edits: []edit{{"metadata/heal.go", "n.store.Applied()); source != nil {", "n.store.Applied()); source != nil && false {"}}},
	{name: "shorten-cuts-live-bytes", scenario: "shorten-on-full-disks", edits: []edit{{"metadata/internal/state/shorten.go", "b.Length = length\n", "if b.Length = length; b.Generation > 2 {\nb.Length -= b.Layout.Value().StripeSize()\n}\n"}}},
	{name: "hold-keeps-nothing", scenario: "backup-holds-its-blocks", edits: []edit{{"metadata/internal/state/hold.go", "if longest == nil {", "if longest == nil || true {"}}},
	{name: "lost-lock-fences-nobody", scenario: "lost-lock-fences", edits: []edit{{"fuse/caller.go", "	if r.pid == 0 {", "	if true {"}}},
	{name: "stop-leaves-mapped-pages", scenario: "stop-a-busy-mount", edits: []edit{{"fuse/stop.go", "s.gate.device.DropPages(ctx, inode, 0)", "error(nil)"}}},
	{name: "unmount-by-path", scenario: "stop-a-replaced-mount", edits: []edit{{"internal/base/mountpoint/mount.go", "p.device == m.device && exists()", "exists()"}}},
	{name: "no-epoch-check", edits: []edit{
		{"journal/internal/node/serve.go", "r.Epoch < state.Promised || ", ""},
		{"journal/confirm.go", "if ids.Epoch(state.Promised) > w.epoch {", "if ids.Epoch(state.Promised) > w.epoch && false {"},
	}},
	{name: "open-znodes", scenario: "zookeeper-access", edits: []edit{{"ha/internal/election/zkaccess.go", "zk.WorldACL(zk.PermRead)...", "zk.WorldACL(zk.PermAll)..."}}},
	{name: "one-journalnode-deposes", scenario: "silent-active", edits: []edit{{"journal/suspicion.go", "if voters > len(latest)/2 {", "if voters > 0 {"}}},
	{name: "no-journal-sync", edits: []edit{{"journal/internal/store/store.go", "s.file.Sync()", "error(nil)"}}},
	{name: "no-shard-sync", edits: []edit{{"blocks/internal/store/append.go", "a.shard.file.Sync()", "error(nil)"}}},
	{name: "no-retry-deduplication", edits: []edit{{"metadata/internal/state/session.go", "if tx.view.load(key, result) {", "if false {"}}},
	{name: "reads-without-confirmation", edits: []edit{{"metadata/internal/pipeline/calls.go", "if err := p.Confirm(ctx); err != nil {", "if err := ctx.Err(); err != nil {"}}},
	{name: "commit-on-one-journalnode", edits: []edit{{"journal/writer.go", "matched[(len(matched)-1)/2]", "matched[len(matched)-1]"}}},
	{name: "no-lease-fencing", edits: []edit{{"metadata/internal/state/lease.go", "(!tx.holds(inode, grant) || grant < tx.session.Fence)", "false"}}},
	{name: "no-checksum-check", edits: []edit{{"blocks/internal/chunk/chunk.go", " || binary.BigEndian.Uint32(frames[Size:]) != sum(place, first, frames)", " || place == nil"}}},
}
