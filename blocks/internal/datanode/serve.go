package datanode

import (
	"context"
	"errors"
	"net"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/blocks/internal/store"
	"github.com/steadfs/steadfs/blocks/internal/transfer"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// longRun frames are worth more system calls to spare two copies.
const longRun = 16

// session is one connection for shard bytes. It holds at most chunk.MaxRun
// frames, and only during a request.
type session struct {
	store    *store.Store
	peer     *rpc.Peer
	counts   *counts
	conn     *transfer.Conn
	appender *store.Appender
	created  transfer.Request
}

func (n *node) serveShards(ctx context.Context, conn net.Conn) {
	s := session{store: n.store, peer: rpc.PeerOf(ctx), counts: &n.counts, conn: transfer.NewConn(conn)}
	defer func() {
		if s.appender != nil {
			s.appender.Close()
		}
	}()
	for {
		r, err := s.conn.Next()
		if err != nil {
			if errs.KindOf(err) != errs.Internal {
				_ = s.conn.Reply(err, nil) // the connection ends either way
			}
			return
		}
		if s.peer.Within(r.Span.Len()*chunk.FrameSize, func() error { return s.serve(r) }) != nil {
			return
		}
	}
}

// serve fails only if the connection does.
func (s *session) serve(r transfer.Request) error {
	if refusal := s.checkToken(r); refusal != nil {
		return s.conn.Reply(refusal, nil)
	}
	switch r.Op {
	case transfer.Create:
		return s.conn.Reply(s.create(r), nil)
	case transfer.Check:
		return s.conn.Reply(s.store.Check(r.Key(), r.Span), nil)
	}
	if r.Op == transfer.Read {
		s.counts.read.Add(uint64(r.Span.Len() * chunk.FrameSize))
	}
	if r.Op == transfer.Read && r.Span.Len() >= longRun && s.conn.Bare() {
		var sent error
		switch refusal := s.store.Lend(r.Key(), r.Generation, r.Span, func(frames disk.Range) { sent = s.conn.ReplyFrom(frames) }); {
		case refusal == nil:
			return sent
		case !errors.Is(refusal, errors.ErrUnsupported):
			return s.conn.Reply(refusal, nil)
		}
	}
	var frames []byte
	if r.Span.Len() > 0 {
		buffer := chunk.NewBuffer(r.Span.Len())
		defer buffer.Free()
		frames = buffer.Frames
	}
	if r.Op == transfer.Read {
		return s.conn.Reply(s.store.Read(r.Key(), r.Generation, r.Span.From, frames), frames)
	}
	// All of it first: then a slow disk never leaves the writer's bytes unacknowledged.
	if err := s.conn.Receive(frames); err != nil {
		return err
	}
	if s.appender == nil || r.Key() != s.created.Key() || r.Generation != s.created.Generation {
		return s.conn.Reply(errs.Fenced.Errorf("this connection did not create block %d at generation %d", r.Block, r.Generation), nil)
	}
	s.counts.written.Add(uint64(len(frames)))
	return s.conn.Reply(s.appender.Append(r.Span.From, frames, r.Sync), nil)
}

func (s *session) checkToken(r transfer.Request) error {
	switch r.Op {
	case transfer.Append:
		return nil // it goes only to the shard that this connection created
	case transfer.Create:
		return s.peer.CheckToken(r.Token[:], r.Block, credentials.Write)
	}
	return s.peer.CheckToken(r.Token[:], r.Block, credentials.Read)
}

func (s *session) create(r transfer.Request) (err error) {
	if s.appender != nil {
		return errs.Invalid.Errorf("this connection already writes block %d", s.created.Block)
	}
	purpose := store.Plain
	if r.Borrows {
		purpose = store.Borrowing
	} else if r.Reclaims {
		purpose = store.Reclaiming
	}
	s.created = r
	s.appender, err = s.store.Create(store.Info{Block: r.Block, Column: r.Column, Replica: r.Replica, Generation: r.Generation}, purpose)
	return err
}
