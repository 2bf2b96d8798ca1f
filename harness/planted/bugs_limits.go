package main

const (
	activeDir = "metadata/internal/active"
	everyCall = activeDir + " TestNoCallReachesAnotherVolume"
	byTheWay  = activeDir + " TestALimitedClientLearnsNothingByChecksRecallsOrNeighbours"
	pureBlock = activeDir + " TestATokenIsOnlyForABlockOfOneVolume"
	packing   = "client/compactor TestNeitherAWriterNorTheCompactorPacksTwoVolumesTogether"
)

func in(file, right, wrong string) []edit { return []edit{{file, right, wrong}} }

func init() {
	bugs = append(bugs, []bug{
		{name: "limits-open-by-default", test: everyCall, edits: in("internal/cluster/rpc/calls.go", "&& !method.confined", "&& false")},
		{name: "clone-source-unchecked", test: everyCall, edits: in("internal/cluster/wire/ops.go", ", {Inode: r.Source, Needs: access.Read}}", "}")},
		{name: "any-orphan-claimed", test: everyCall, edits: inState("orphan.go", " && n.within(tx.limits.Volumes)", "")},
		{name: "every-session-listed", test: everyCall, edits: in("metadata/internal/sessions/sessions.go", "s.Owner == peer.Name", "true")},
		{name: "checks-tell-names", test: byTheWay, edits: inState("reach.go", " || !v.Reaches(volumes, c.Dir)", "")},
		{name: "every-change-recalled", test: byTheWay, edits: in(activeDir+"/caches.go", "p.callbacks.Confine(ids.Session(r.Session), volumes)", "")},
		{name: "mixed-block-stays-pure", test: pureBlock, edits: inState("commit.go", "tx.noteWriter(n, r.Ends)", "")},
		{name: "split-volume-stays-pure", test: pureBlock, edits: inState("reach.go", " && b.Since >= vol.Split", "")},
		{name: "writer-packs-volumes", test: packing, edits: in("client/vfs/batch.go", "ids.Volume(f.attr.Volume)", "ids.Volume(0)")},
		{name: "compactor-packs-volumes", test: packing, edits: in("client/compactor/plan.go", "i < len(page.Volumes)", "false")},
		{name: "token-for-any-block", scenario: "one-volume-one-credential", edits: inState("reach.go", "if !v.pure(b.Id, volumes) {", "if false {")},
		{name: "handle-leaves-the-mount", scenario: "subdir-mounts", edits: in("client/vfs/top.go", "c.top.Inode != Root && at.Inode", "false && at.Inode")},
		{name: "successor-forgets-the-top", scenario: "subdir-mounts", edits: in("client/vfs/top.go", "stash.Put(c.stash, keptTop, kept, nil)", "")},
		{name: "flood-never-rests", test: "internal/cluster/rpc TestAFloodRestsOnlyBesideAModestCallersWork", edits: in("internal/cluster/rpc/turns.go", "if used > 0 && q.owed >= leastRest {", "if false {")},
		{name: "flood-takes-no-turns", test: "internal/cluster/rpc TestAFloodTakesTurnsOnlyWhileAnotherWorks", edits: in("internal/cluster/rpc/turns.go", "if lane != NoLane {", "if false {")},
	}...)
}
