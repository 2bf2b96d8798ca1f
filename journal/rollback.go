package journal

import (
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
	"github.com/steadfs/steadfs/journal/internal/witness"
)

// A JournalNode that comes back with an old copy of its disk cannot know it. Others
// can, in two ways:
//
//   - A mark is what one node has acknowledged. The writer keeps the marks and sends
//     them with each request, the nodes store each other's, and the next writer
//     collects them. A node that falls short of its own mark turns LOST.
//   - NameNodes and JournalNodes store, and tell each other, the latest record that
//     they know to be committed. Nobody takes over from logs that end before it.

// vouched reports whether a majority has been matched by a writer since it started.
// Otherwise one of it may be an old copy, which only the other nodes could tell.
func (a answers) vouched() bool {
	return a.count(func(s *protocol.State) bool { return s.Condition == protocol.Condition_WHOLE && !s.Unvouched }) >= a.majority()
}

// witnessed merges what the nodes have seen.
func (a answers) witnessed() *witness.Witness {
	all := witness.New()
	for _, state := range a {
		all.SawCommitted(state.GetSeen().Committed())
		for _, m := range state.GetSeen().GetMarks() {
			all.SawMark(m)
		}
	}
	return all
}

// checkHolds fails if the logs in a lack a record that was committed before they answered.
func (q *panel) checkHolds(a answers, committed record.Position) error {
	best := a.best()
	if !best.Before(committed) {
		return nil
	}
	var away []string
	for i, state := range a {
		if state == nil {
			away = append(away, q.peers[i].name)
		}
	}
	switch {
	case len(away) > 0:
		return errs.Corrupt.Errorf("txid %d was committed, but the JournalNodes that answer end at %d, so one has an old copy of its directory: start %s",
			committed.Txid, best.Txid, strings.Join(away, " and "))
	case best.Epoch == committed.Epoch:
		return errs.Corrupt.Errorf("txid %d was committed, but every JournalNode ends by %d: put the journal's newer directories back, or to accept the loss "+
			"stop the cluster and delete the file %q of every NameNode and JournalNode", committed.Txid, best.Txid, witness.FileName)
	}
	// No node has heard of that epoch, so it belongs to an earlier journal, as before a restore.
	return nil
}

// markLocked notes that the node has synced the writer's log through txid.
func (r *replica) markLocked(txid ids.Txid) {
	mark := &protocol.Mark{Node: r.peer.name, Epoch: uint64(r.writer.epoch), Txid: uint64(txid)}
	if r.mark.GetEpoch() == mark.Epoch {
		if r.mark.Txid >= mark.Txid {
			return
		}
		mark.EarlierTxid = r.mark.Txid
	}
	r.mark = mark
}

// seenLocked is what a request carries.
func (w *Writer) seenLocked() *protocol.Seen {
	seen := &protocol.Seen{Marks: make([]*protocol.Mark, 0, len(w.replicas))}
	if w.commit != 0 {
		seen.CommittedTxid, seen.CommittedEpoch = uint64(w.commit), uint64(w.epoch)
	}
	for _, r := range w.replicas {
		if r.mark != nil {
			seen.Marks = append(seen.Marks, r.mark)
		}
	}
	return seen
}

// seen is what a ping carries, so that a node that is an old copy confirms nothing.
func (q *Quorum) seen() *protocol.Seen {
	seen := q.witness.Seen()
	for _, w := range q.openWriters() {
		w.mu.Lock()
		seen.Marks = append(seen.Marks, w.seenLocked().Marks...)
		w.mu.Unlock()
	}
	return seen
}
