package main

// bug is a wrong version of the product.
type bug struct {
	name string
	// scenario is the harness scenario that must catch the bug. Without one, the simulation must.
	scenario string
	// test, in place of either, is a package's folder and the name of a Go test in it.
	test  string
	edits []edit
}

// edit replaces the one occurrence of right in a file, named from the module's root.
type edit struct{ file, right, wrong string }

var bugs = []bug{
	{name: "any-voters", test: "journal TestAnotherSetOfVotersIsRefused", edits: []edit{{"journal/internal/node/admit.go", "r.GetNumber()); err != nil {", "r.GetNumber()); err != nil && false {"}}},
	{name: "old-voters-obeyed", test: "journal TestAMajorityOfAnOldSetRefusesItsWriter", edits: []edit{{"journal/internal/node/admit.go", "return errs.Outdated.Errorf(\"the journal's voters have changed to %s\", stored)", "return nil"}}},
	{name: "quiet-ignores-pings", test: "journal TestANewWriterWaitsOnlyForWhatIsLeftOfAConfirmation", edits: []edit{{"journal/quorum.go", "len(writers) > 0)", "false)"}}},
	{name: "successor-serves-at-once", test: "journal TestANewWriterWaitsOnlyForWhatIsLeftOfAConfirmation", edits: []edit{{"journal/writer.go", "v.promised.stillConfirmed()", "0"}}},
	{name: "learner-commits", test: "journal TestALearnerCountsTowardsNothing", edits: []edit{{"journal/writer.go", "range w.voters() {", "range w.replicas {"}}},
	{name: "learner-votes-early", test: "harness/internal/sim TestALearnerThatNeverStartsCostsNoMajority", edits: []edit{{"metadata/internal/active/members_tend.go", "return slices.Contains(inStep, ids.Node(learner.Name)) && sound", "return sound"}}},
	{name: "roster-never-sought", test: "harness/internal/sim TestANameNodeThatSleptThroughEveryChangeTakesOver", edits: []edit{{"internal/cluster/nameservice/roster.go", "someOthers(s.config.Current())", "nil"}}},
	{name: "old-copy-trusted", scenario: "journalnode-rolled-back", edits: []edit{
		{"journal/internal/node/admit.go", "state.Counts() && state.FallsShortOf(m) {", "false {"},
		{"journal/rollback.go", "if !best.Before(committed) {", "if true {"},
	}},
	{name: "damage-never-copied-over", scenario: "namenode-damage-heals", edits: []edit{{"metadata/heal.go", "n.store.Applied()); source != nil {", "n.store.Applied()); source != nil && false {"}}},
	{name: "shorten-cuts-live-bytes", scenario: "shorten-on-full-disks", edits: []edit{{"metadata/internal/state/shorten.go", "b.Length = length\n", "if b.Length = length; b.Generation > 2 {\nb.Length -= b.Layout.Value().StripeSize()\n}\n"}}},
	{name: "maintenance-rebuilds", scenario: "maintenance", edits: []edit{{"metadata/internal/blockmap/holders.go", " || h.maintained)", ")"}}},
	{name: "weak-layouts-overlooked", scenario: "ok-to-stop", edits: []edit{{"internal/ops/maintenance/judge.go", "len(without) <= weakest", "len(without) <= max(weakest, 2)"}}},
	{name: "audit-forgets-moves", scenario: "audit-log", edits: []edit{{"metadata/internal/state/events.go", "	if movesDirectory(e) {\n\t\ttx.txn.Set", "	if false {\n\t\ttx.txn.Set"}}},
	{name: "held-blocks-stay-narrow", scenario: "backup-of-narrow-blocks", edits: []edit{{"metadata/internal/blockmap/examine.go", "\tr.widen(b, hs)\n", ""}}},
	{name: "hold-keeps-nothing", scenario: "backup-holds-its-blocks", edits: []edit{{"metadata/internal/state/hold.go", "if longest == nil {", "if longest == nil || true {"}}},
	{name: "lost-lock-fences-nobody", scenario: "lost-lock-fences", edits: []edit{{"fuse/caller.go", "	if r.pid == 0 {", "	if true {"}}},
	{name: "working-directory-rests", scenario: "working-directory-follows", edits: []edit{{"client/vfs/recall.go", "k != nil && (*k).Busy()", "k != nil && false"}}},
	{name: "unheard-moves-stay", scenario: "working-directory-follows", edits: []edit{{"fuse/recall.go", "k.retrace(dirs)", "_ = dirs"}}},
	{name: "overlay-forgets-the-backlog", test: "metadata/internal/store TestOverlayAndViewsMatchAModel", edits: []edit{{"metadata/internal/store/overlay.go", "o.db.settled(applied)", "applied"}}},
	{name: "checkpoint-leaves-the-backlog", test: "metadata/internal/store TestACrashKeepsTheLastCheckpoint", edits: []edit{{"metadata/internal/store/store.go", "if err := db.settle(); err != nil {\n\t\treturn err", "if err := error(nil); err != nil {\n\t\treturn err"}}},
	{name: "new-epoch-forgets-results", edits: []edit{{"metadata/internal/state/session.go", "from = field(key, 1) + 1", "_ = key"}}},
	{name: "successor-trusts-its-replay", scenario: "crash-shows-what-it-commits", edits: []edit{{"client/vfs/replay.go", "s.cache.Empty()", ""}}},
	{name: "stop-leaves-mapped-pages", scenario: "stop-a-busy-mount", edits: []edit{{"fuse/stop.go", "s.gate.device.DropPages(ctx, inode, 0)", "error(nil)"}}},
	{name: "syncfs-commits-nothing", scenario: "syncfs-commits", edits: []edit{{"client/vfs/drain.go", "	files := c.files.all()\n	last := submitAll(files)\n	for i", "	files := c.files.all()[:0]\n	last := submitAll(files)\n	for i"}}},
	{name: "resent-request-runs-again", scenario: "resent-requests-run-once", edits: []edit{{"client/vfs/deeds.go", "if len(c.deeds.inherited) == 0 {", "if true {"}}},
	{name: "crash-drops-writes", scenario: "crash-keeps-what-is-open", edits: []edit{{"client/vfs/write.go", "load.add(f.client, e, tail)", "_ = load"}}},
	{name: "crash-forgets-loss", scenario: "crash-reports-losses", edits: []edit{{"client/vfs/resume.go", "h.err = decodeError(r.Tail())", ""}}},
	{name: "successor-polls-at-once", scenario: "crash-leaves-no-old-copy", edits: []edit{{"client/internal/cache/resume.go", "ended.Add(wire.CallbackTerm)", "ended.Add(-wire.CallbackTerm)"}}},
	{name: "dead-process-still-calls", test: "metadata/internal/active TestAResumedSessionRefusesTheLastProcessAndTellsWhatItDid", edits: []edit{{"metadata/internal/state/session.go", "call.Floor, s.Resumed)", "call.Floor)"}}},
	{name: "unmount-by-path", scenario: "stop-a-replaced-mount", edits: []edit{{"internal/base/mountpoint/mount.go", "p.device == m.device && exists()", "exists()"}}},
	{name: "names-overtake-bytes", scenario: "write-behind-keeps-a-prefix", edits: []edit{{"client/vfs/batch.go", "c.changeLog.reserve(b.entry, after)", "_ = after"}}},
	{name: "directory-sync-skips-riders", scenario: "new-files-ride", edits: []edit{{"client/vfs/behind.go", "	riders := c.ahead.riders(dir)\n", "	riders, dir := []*pin{}, Inode(0)\n"}}},
	{name: "directory-given-back-early", scenario: "new-files-ride", edits: []edit{{"client/vfs/owned.go", "a.settle(c.life, o.inode) != nil || c.writeBehind && c.changeLog.drain(c.life) != nil", "false"}}},
	{name: "no-epoch-check", edits: []edit{
		{"journal/internal/node/serve.go", "r.Epoch < state.Promised || ", ""},
		{"journal/confirm.go", "if ids.Epoch(state.Promised) > w.epoch {", "if ids.Epoch(state.Promised) > w.epoch && false {"},
	}},
	{name: "open-znodes", scenario: "zookeeper-access", edits: []edit{{"ha/internal/election/zkaccess.go", "zk.WorldACL(zk.PermRead)...", "zk.WorldACL(zk.PermAll)..."}}},
	{name: "one-journalnode-deposes", scenario: "silent-active", edits: []edit{{"journal/suspicion.go", "if voters > len(latest)/2 {", "if voters > 0 {"}}},
	{name: "no-journal-sync", edits: []edit{{"journal/internal/store/store.go", "s.file.Sync()", "error(nil)"}}},
	{name: "no-shard-sync", edits: []edit{{"blocks/internal/store/append.go", "a.shard.file.Sync()", "error(nil)"}}},
	{name: "held-back-unsynced", test: "blocks TestASyncAloneWritesWhatARealDiskHeldBack", edits: []edit{{"blocks/internal/store/append.go", "a.stream.Holding()", "false"}}},
	{name: "no-retry-deduplication", edits: []edit{{"metadata/internal/state/session.go", "&& tx.view.load(key, result) {", "&& false {"}}},
	{name: "reads-without-confirmation", edits: []edit{{"metadata/internal/pipeline/calls.go", "if err := p.Confirm(ctx); err != nil {", "if err := ctx.Err(); err != nil {"}}},
	{name: "commit-on-one-journalnode", edits: []edit{{"journal/writer.go", "matched[(len(matched)-1)/2]", "matched[len(matched)-1]"}}},
	{name: "no-lease-fencing", edits: []edit{{"metadata/internal/state/lease.go", "(!tx.holds(inode, grant) || grant < tx.session.Fence)", "false"}}},
	{name: "no-checksum-check", edits: []edit{{"blocks/internal/chunk/chunk.go", " || binary.BigEndian.Uint32(frames[Size:]) != sum(place, first, frames)", " || place == nil"}}},
	{name: "change-shown-early", edits: []edit{{"metadata/internal/callbacks/show.go", "await(ctx, hiding, wait)", "await(ctx, hiding[:0], wait)"}}},
	{name: "term-never-ends", edits: []edit{{"client/internal/cache/cache.go", "return c.used.Before(c.until)", "return c.until != 0"}}},
	{name: "meets-afresh", scenario: "mounts-meet-once", edits: []edit{{"fuse/copies.go", "c.entangled = uptime.Now().Add(foughtFor)", "c.entangled = 0"}}},
	{name: "kernel-outlasts-term", scenario: "silent-reader", edits: []edit{{"fuse/copies.go", "return g.timeout\n", "return time.Minute\n"}}},
	{name: "opting-out-forgotten", scenario: "unseen-appenders", edits: []edit{{"fuse/succession.go", "open.Flags&placesFlag != 0", "false"}}},
	{name: "old-end-trusted", scenario: "unseen-appenders", edits: []edit{{"fuse/end.go", "may = foreign > e.known &&", "may = false &&"}}},
	{name: "appenders-unwatched", test: "fuse TestAFirstQueuedWriteWithNoAppendStaysInPlace", edits: []edit{{"fuse/open.go", "f.writable {\n\t\tfs.watch(", "f.writable && !appends {\n\t\tfs.watch("}}},
	{name: "decoy-obeyed", test: "fuse TestQueuedWritesFollowAnotherMountThoughNoErrandFindsTheFile", edits: []edit{{"fuse/settle.go", "return offset != 0 &&", "return false &&"}}},
	{name: "rollback-obeyed", test: "fuse TestADirectWriteThatFailsLeavesAnotherMountsAppend", edits: []edit{{"fuse/rollback.go", "if proc.InTruncate(in.Pid) {", "if true {"}}},
	{name: "stat-misses-loose-append", test: "client/vfs TestAnswersThatAreOvertaken", edits: []edit{{"client/vfs/file.go", "a.doubtedUntil = l.answered", ""}}},
	{name: "doubted-size-given", test: "fuse TestAStatCountsAnAppendThatIsBeingClosed", edits: []edit{{"fuse/attr.go", "err == nil && attr.Doubted() &&", "false &&"}}},
	{name: "landed-commit-hides-next", test: "client/vfs TestAnswersThatAreOvertaken", edits: []edit{{"metadata/internal/state/commit.go", "n.Attr.Released = r.Grant", ""}}},
	{name: "unanswered-page-taken-for-store", test: "client/vfs TestAnswersThatAreOvertaken", edits: []edit{{"client/vfs/mapped.go", "f.extents.Apply(b.sent.request, b.sent.named)", ""}}},
	{name: "pin-hides-writer", test: "client/vfs TestAnswersThatAreOvertaken", edits: []edit{{"client/vfs/recall.go", "a.ahead.overtake(Inode(n.Inode))", ""}}},
	{name: "emptiness-shown-early", test: "metadata/internal/active TestAnEmptiedDirectoryIsNotCachedWhileItsLastNameIs", edits: []edit{{"metadata/internal/callbacks/show.go", "= s.giveInode(k) && !showsNames", "= s.giveInode(k) || showsNames"}}},
	{name: "change-answered-early", test: "metadata/internal/active TestNobodySeesAChangeUntilEveryHolderHasDropped", edits: []edit{{"metadata/internal/callbacks/change.go", "await(ctx, waiting, settled)", "await(ctx, waiting, dropped)"}}},
	{name: "overtaken-reply-kept", test: "client/internal/cache TestAllThatItGivesIsTrue", edits: []edit{{"client/internal/cache/cache.go", " || m.sequence > t.sequence && uint64(m.txid) > version", ""}}},
	{name: "callback-on-old-value", test: "metadata/internal/active TestAValueThatIsAboutToChangeGetsNoCallback", edits: []edit{{"metadata/internal/callbacks/show.go", "if last.unknownTo(s.session) <= s.Txid {", "if true {"}}},
	{name: "new-active-waits-for-none", test: "metadata/internal/active TestANewActiveWaitsForHoldersAndTellsThemWhatTheyMissed", edits: []edit{{"metadata/internal/callbacks/table.go", "t.checkIns = append(t.checkIns, h.checkIn)", ""}}},
	{name: "countdown-outlives-renewal", test: "metadata/internal/active TestAHolderThatChecksInLateHasAWholeTermAgain", edits: []edit{{"metadata/internal/callbacks/poll.go", " && !h.countedDown {", " {"}}},
	{name: "old-permission-trusted", test: "metadata/internal/active TestAChangeThatWasCheckedAgainstAnOldCopyIsRefused", edits: []edit{{"metadata/internal/state/inode.go", "n.Attr.AccessVersion != c.AccessVersion {", "n.Attr.AccessVersion != c.AccessVersion && false {"}}},
	{name: "full-table-forgets", test: "metadata/internal/callbacks TestAFullTableRecallsItsOldestHolder", edits: []edit{{"metadata/internal/callbacks/table.go", "h.blind, t.blind[h] = h.expires, struct{}{}", ""}}},
	{name: "lock-queue-jumped", test: "metadata/internal/active TestWaitersGetALockInOrder", edits: []edit{{"metadata/internal/sessions/locks.go", "return clashes(wanted)", "return false"}}},
}
