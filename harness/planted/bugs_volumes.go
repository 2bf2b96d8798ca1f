package main

const (
	stateDir    = "metadata/internal/state"
	matchesCopy = stateDir + " TestEverySnapshotMatchesItsCopy"
)

func inState(file, right, wrong string) []edit { return []edit{{stateDir + "/" + file, right, wrong}} }

func init() {
	bugs = append(bugs, []bug{
		{name: "names-make-no-history", test: matchesCopy, edits: inState("names.go", "tx.retireEntry(s)", "")},
		{name: "history-keeps-no-block", test: matchesCopy, edits: inState("history.go", "tx.editBlock(e.Block).Live += e.Length", "")},
		{name: "swap-makes-history", test: matchesCopy, edits: inState("swap.go", "tx.edits.swapping = true", "")},
		{name: "join-across-a-snapshot", test: matchesCopy, edits: inState("extent.go", " && tx.sameEra(n, before.Born, e.Born)", "")},
		{name: "deleting-frees-shared-rows", test: matchesCopy, edits: inState("history.go", "!tx.retire(row, p) && ", "")},
		{name: "new-volume-forgets-history", test: matchesCopy, edits: inState("move.go", "tx.timeline(from)", "new(Timeline)")},
		{name: "quota-unchecked", test: stateDir + " TestAQuotaIsExactAndShrinkingAlwaysWorks", edits: inState("usage.go", "a.Quota > 0 && a.Bytes", "false && a.Bytes")},
		{name: "rename-leaves-a-volume", test: stateDir + " TestNoLinkOrRenameLeavesAVolume", edits: inState("move.go", "if from == to {", "if true {")},
		{name: "undo-expires-early", test: stateDir + " TestUndoKeepsADayFromWhenASnapshotWasSuperseded", edits: inState("snapshot.go", "namedSnapshot(undo[1])", "namedSnapshot(undo[0])")},
		{name: "slots-reused", test: stateDir + " TestASnapshotIsReadOnlyAndAUsersOwnNameWins", edits: inState("snapshot.go", "totals.NextSlot = s.slot(len(s.Highs))", "")},
		{name: "nothing-reserved", scenario: "quota-is-exact", edits: []edit{{"client/vfs/quota.go", "if !l.limited {", "if true {"}}},
		{name: "snapshot-skips-write-behind", scenario: "snapshots-by-hand", edits: []edit{{"metadata/internal/active/volumes.go", "for range 2 {", "for range 0 {"}}},
		{name: "undo-open-to-all", scenario: "undo-by-hand", edits: []edit{{"metadata/internal/active/volumes.go", "if v.InUndo(ids.Inode(u.Inode)) {", "if v.InUndo(ids.Inode(u.Inode)) && false {"}}},
		{name: "undo-never-yields", scenario: "undo-yields", edits: []edit{{"metadata/internal/active/yield.go", "if err != nil || oldest == 0 {", "if true {"}, {"metadata/internal/active/yield.go", "return errYielding", "return err"}}},
	}...)
}
