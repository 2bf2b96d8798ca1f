package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// remindAfter is how long the commit mark waits for a record to ride with.
// Sending it alone at once would hold up the next append, and with a wait near the kernel's
// tick every commit would set the machine's timer.
const remindAfter = 20 * time.Millisecond

// replica keeps one JournalNode in line with a writer's log. It has one request
// in flight, and the records that arrive meanwhile form the next batch.
type replica struct {
	writer *Writer
	peer   *peer
	// learner means that it counts towards no majority.
	learner bool
	mends   uint64 // the loss that this epoch may rebuild
	wake    chan struct{}

	after   ids.Txid // the next run follows it
	buffer  []byte
	failing bool

	// Guarded by the writer's mutex.
	matched     ids.Txid // zero if the node does not count
	told        ids.Txid // the node's commit mark; zero forces a request
	confirmedAt uptime.Time
	sound       bool           // it was whole when last heard, and stores the voters' number
	mark        *protocol.Mark // nil if nothing is known
	// needed ends a linger. Each commit before lingersUntil puts it off.
	needed       *time.Timer
	lingersUntil time.Time
}

func (r *replica) remindLocked() {
	r.told = 0
	nudge(r.wake)
}

func (r *replica) run() {
	w := r.writer
	for {
		err := r.stream()
		if !r.failing && w.Err() == nil {
			w.quorum.log.Warn("cannot append to a JournalNode", "node", r.peer.name, "error", err)
		}
		if r.failing = true; !pace.Sleep(w.life, retryEvery) {
			return
		}
	}
}

// stream appends over one connection until it fails.
func (r *replica) stream() error {
	w := r.writer
	link := r.peer.link.Load()
	ctx, cancel := within(w.life, link.life)
	defer cancel()
	conn, err := w.quorum.endpoint.Piped(rpc.PipeSize).Dial(ctx, link.control.Address(), protocol.AppendChannel)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var (
		stream   = protocol.NewStream(conn)
		request  protocol.AppendRequest
		reply    protocol.AppendReply
		reminder = time.NewTimer(remindAfter)
	)
	defer reminder.Stop()
	for spare := false; ; {
		end, err := r.next(ctx, &request)
		if err != nil {
			return err
		}
		sent := w.quorum.now()
		if err := stream.Send(&request); err != nil {
			return err
		}
		if err := stream.Receive(&reply); err != nil {
			return err
		}
		// The run after a linger starts late. Judged by that, a quick node would leave a slow one in the majority for good.
		spare = !spare && r.spare(&request, end)
		if err := r.settle(&request, &reply, sent, end); err != nil {
			return err
		}
		if spare {
			r.linger(ctx)
		}
		if err := r.awaitNews(ctx, reminder); err != nil {
			return err
		}
	}
}

// A node is left alone until commits pause for lingerPause, and for maxLinger at most.
const lingerPause, maxLinger = 8 * time.Millisecond, 100 * time.Millisecond

// linger leaves alone a node that the majority did not need, for as long as the others
// keep committing. It then takes larger batches, and competes less for processors and disks.
func (r *replica) linger(ctx context.Context) {
	needed := time.NewTimer(lingerPause)
	r.writer.mu.Lock()
	r.needed, r.lingersUntil = needed, time.Now().Add(maxLinger-lingerPause)
	r.writer.mu.Unlock()
	select {
	case <-needed.C:
	case <-ctx.Done():
	}
	r.writer.mu.Lock()
	defer r.writer.mu.Unlock()
	r.lingersUntil = time.Time{}
}

// postponeLocked follows a commit. A timer that is put off wakes nobody, as looking at the commit mark would.
func (r *replica) postponeLocked(now time.Time) {
	if now.Before(r.lingersUntil) {
		r.needed.Reset(lingerPause)
	}
}

// spare reports whether a majority had committed a short run before this node answered for it.
func (r *replica) spare(request *protocol.AppendRequest, end ids.Txid) bool {
	r.writer.mu.Lock()
	defer r.writer.mu.Unlock()
	return len(request.Run) > 0 && len(request.Run) < record.RunTarget/2 && end <= r.writer.commit
}

// next fills in the next request, and returns the txid that its run ends at.
func (r *replica) next(ctx context.Context, request *protocol.AppendRequest) (ids.Txid, error) {
	w := r.writer
	w.mu.Lock()
	*request = protocol.AppendRequest{
		Node: r.peer.name, Epoch: uint64(w.epoch), Holder: w.quorum.holder, Mends: r.mends, Voters: string(w.quorum.voters), Number: w.quorum.number, Seen: w.seenLocked(),
		Commit: uint64(w.commit), Last: uint64(w.lastLocked()), TrimWanted: uint64(w.wanted), TrimOwn: uint64(w.own),
	}
	r.told = w.commit
	f, inMemory := r.fromWindowLocked()
	w.mu.Unlock()
	if !inMemory {
		older, err := w.quorum.fetch(ctx, r.after, w.anchor)
		if err != nil {
			return 0, err
		}
		f = *older
	}
	request.PrevTxid, request.PrevEpoch, request.Run = uint64(f.prev.Txid), uint64(f.prev.Epoch), f.run
	request.Restart = f.prev.Txid > r.after || f.prev.Epoch == 0
	return f.end.Txid, nil
}

func (r *replica) fromWindowLocked() (fetched, bool) {
	w := r.writer
	if r.after < w.base.Txid && w.base.Epoch != 0 {
		return fetched{}, false
	}
	f, rest := fetched{prev: w.base, run: r.buffer[:0]}, w.window
	if r.after > w.base.Txid {
		f.prev, rest = record.Position{Txid: r.after, Epoch: w.epoch}, rest[r.after-w.base.Txid:]
	}
	f.end = f.prev
	for _, next := range rest {
		if !record.Fits(f.run, next) {
			break
		}
		f.run, f.end = append(f.run, next...), next.Position()
	}
	r.buffer = f.run
	return f, true
}

func (r *replica) settle(request *protocol.AppendRequest, reply *protocol.AppendReply, sent uptime.Time, end ids.Txid) error {
	w, state := r.writer, reply.State
	if state == nil {
		return errors.New(reply.Problem)
	}
	if err := w.quorum.vet(state); err != nil {
		return err
	}
	if reply.Matched && r.failing {
		r.failing = false
		w.quorum.log.Info("appending to a JournalNode again", "node", r.peer.name)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.heardLocked(r, sent, state)
	r.matched = 0
	switch commit := ids.Txid(state.Commit); {
	case reply.Matched:
		if r.after = end; state.Counts() {
			r.matched = end
			r.markLocked(end)
		}
		w.progress++
		w.advanceLocked()
	case ids.Epoch(state.Promised) > w.epoch:
		return fmt.Errorf("it has promised epoch %d: if it is new, empty its directory", state.Promised)
	case !state.Counts() && state.Loss != r.mends:
		return ErrRenew
	case commit > w.lastLocked() || state.Commit == request.PrevTxid:
		return errors.New("it holds a different history: empty its directory and it will be rebuilt")
	default:
		r.after = commit // what it knows to be committed is in every writer's log
	}
	return nil
}

// awaitNews returns when there is something to send.
func (r *replica) awaitNews(ctx context.Context, reminder *time.Timer) error {
	w := r.writer
	var due <-chan time.Time
	for {
		w.mu.Lock()
		behind, untold := r.after < w.lastLocked(), r.told < w.lastLocked()
		w.mu.Unlock()
		if behind {
			return nil
		}
		if untold && due == nil {
			reminder.Reset(remindAfter)
			due = reminder.C
		}
		select {
		case <-r.wake:
		case <-due:
			w.mu.Lock()
			news := r.told < w.commit
			w.mu.Unlock()
			if due = nil; news {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
