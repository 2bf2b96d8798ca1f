package node

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
	"github.com/steadfs/steadfs/journal/internal/store"
)

// goal is where a writer's log ended when it first reached the open log. That
// covers all that the node can have acknowledged and lost.
type goal struct{ epoch, txid uint64 }

func (n *node) promise(ctx context.Context, r *protocol.PromiseRequest) (*protocol.State, error) {
	select {
	case n.turn <- struct{}{}:
		defer func() { <-n.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	log, state, err := n.admit(r, r.Seen)
	if err != nil {
		return nil, err
	}
	if r.Epoch <= state.Promised || (r.Succeeds != 0 && state.Promised > r.Succeeds && state.Holder != r.Holder) {
		return nil, errs.Fenced.Errorf("%s has promised epoch %d", r.Node, state.Promised)
	}
	switch {
	case state.Counts():
		// Set 0 may be a config file's mistake, so only a writer that has won stores it.
		if r.Number > 0 {
			err = n.adoptVoters(log, r)
		}
		if err == nil {
			err = log.Promise(ids.Epoch(r.Epoch), r.Holder)
		}
	case state.Condition == protocol.Condition_BLANK && state.LastEpoch == 0 && state.Loss == r.Format:
		err = n.format(log, r)
	}
	if err != nil {
		return nil, n.fail(log, err)
	}
	// From here on every answer shows the promise. Another process may have served a log that is alone.
	quiet := n.quiet.end()
	if _, state, err = n.current(r.Node); err == nil && !n.alone {
		state.QuietMicroseconds = uint64(quiet.Microseconds())
	}
	return n.testify(state), err
}

func (n *node) format(log *store.Log, r *protocol.PromiseRequest) error {
	if err := n.adoptVoters(log, r); err != nil {
		return err
	}
	if err := log.Restart(record.Position{}); err != nil {
		return err
	}
	if err := log.Promise(ids.Epoch(r.Epoch), r.Holder); err != nil {
		return err
	}
	return n.markWhole(log)
}

func (n *node) markWhole(log *store.Log) error {
	err := log.MarkWhole()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loss = 0 // even after an error, as the mark may have reached the disk
	if n.log == log {
		n.rolledBack = nil
	}
	return err
}

func (n *node) serveAppends(_ context.Context, conn net.Conn) {
	stream := protocol.NewStream(conn)
	var request protocol.AppendRequest
	for stream.ReceiveAppend(&request) == nil {
		n.hearing.appended(request.Holder)
		n.quiet.end()
		n.turn <- struct{}{}
		var reply protocol.AppendReply
		var err error
		if reply.Matched, err = n.append(&request); err == nil {
			_, reply.State, err = n.current(request.Node)
		}
		<-n.turn
		if err != nil {
			reply = protocol.AppendReply{Problem: err.Error()}
		} else if reply.Matched {
			n.noteMarks(reply.State, request.Seen.GetMarks())
		}
		if stream.Send(&reply) != nil {
			return
		}
	}
}

func (n *node) append(r *protocol.AppendRequest) (matched bool, err error) {
	log, state, err := n.admit(r, r.Seen)
	if err != nil || r.Epoch < state.Promised || (!state.Counts() && r.Mends != state.Loss) {
		return false, err
	}
	prev := protocol.At(r.PrevTxid, r.PrevEpoch)
	end, err := record.Check(prev, r.Run)
	if err != nil {
		return false, err
	}
	if uint64(end.Epoch) > r.Epoch || len(r.Run) > record.MaxRun {
		return false, errs.Invalid.Errorf("epoch %d cannot append %d bytes ending at %+v", r.Epoch, len(r.Run), end)
	}
	restart := !log.Holds(prev)
	if restart && (!r.Restart || state.Commit > r.PrevTxid) {
		return false, nil
	}
	if r.Epoch > state.Promised {
		if err := log.Promise(ids.Epoch(r.Epoch), r.Holder); err != nil {
			return false, n.fail(log, err)
		}
	}
	if err := n.adoptVoters(log, r); err != nil {
		return false, n.fail(log, err)
	}
	// Trimming goes first, as it may make the room that the rest needs.
	limits := n.env.Config.Current().Journal
	keep := int64(limits.Keep)
	if state.Room != protocol.Room_AMPLE {
		keep = 0
	}
	if err := log.Trim(ids.Txid(r.TrimWanted), ids.Txid(r.TrimOwn), keep, int64(limits.Cap)); err != nil {
		return false, n.fail(log, err)
	}
	if restart {
		n.env.Log.Info("starting the log over", "after", prev.Txid)
		if err := log.Restart(prev); err != nil {
			return false, n.fail(log, err)
		}
	}
	if !log.Holds(prev) {
		return false, nil
	}
	switch err := log.Append(prev, r.Run, ids.Txid(r.Commit)); {
	case errors.Is(err, errs.Invalid):
		return false, err
	case errors.Is(err, errs.NoSpace):
		return false, n.fail(log, cmp.Or(makeRoom(log, prev, r), err))
	case err != nil:
		return false, n.fail(log, err)
	}
	if n.goal.epoch != r.Epoch {
		n.goal = goal{r.Epoch, r.Last}
		n.mu.Lock()
		n.vouched = true
		n.mu.Unlock()
	}
	if state.Condition != protocol.Condition_WHOLE && uint64(end.Txid) >= n.goal.txid {
		if err := n.markWhole(log); err != nil {
			return false, n.fail(log, err)
		}
		n.env.Log.Info("caught up", "epoch", r.Epoch, "txid", end.Txid)
	}
	return true, nil
}

// makeRoom is for a log that has used what it set aside. It trims as if past the
// cap, which leaves a lagging NameNode behind, so that the writer's next try can succeed.
func makeRoom(log *store.Log, prev record.Position, r *protocol.AppendRequest) error {
	if err := log.Append(prev, nil, ids.Txid(r.Commit)); err != nil {
		return err
	}
	return log.Trim(ids.Txid(r.TrimWanted), ids.Txid(r.TrimOwn), 0, 0)
}

func (n *node) read(ctx context.Context, r *protocol.ReadRequest) (*protocol.ReadReply, error) {
	log, _, err := n.admit(r, nil)
	if err != nil {
		return nil, err
	}
	through := protocol.At(r.ThroughTxid, r.ThroughEpoch)
	if through.Txid == 0 {
		if through, err = log.Await(ctx, ids.Txid(r.After)); err != nil {
			return nil, err
		}
	}
	prev, run, err := log.Read(ids.Txid(r.After), through)
	if errors.Is(err, errs.Corrupt) {
		return nil, n.fail(log, err)
	}
	return &protocol.ReadReply{PrevTxid: uint64(prev.Txid), PrevEpoch: uint64(prev.Epoch), Run: run}, err
}
