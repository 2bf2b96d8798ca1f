// Package transfer is the protocol that carries shard bytes.
//
// A connection has one request at a time. Numbers are big-endian.
//
//	request: version u8 | op u8 | flags u8 | column u8 | from u32 | to u32 | block u64 | generation u64 | token 32 bytes
//	reply:   kind length u8 | text length u16 | kind | text
//
// From and to count chunks. Frames follow an Append, and the reply to a Read if
// its kind is empty, which means success.
package transfer

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// Channel names these connections in their greeting.
const Channel = "shards"

const (
	version     = 1
	tokenAt     = 28
	requestSize = tokenAt + credentials.TokenSize
	maxText     = 1024

	flagReplica  = 1
	flagSync     = 2
	flagReclaims = 4
	flagBorrows  = 8
)

// ShortRun frames arrive with their head in one system call; longer runs bypass the buffer.
const ShortRun = 2

// Op is what a request asks for.
type Op byte

const (
	// Create makes an open shard, which only this connection can append to.
	Create Op = iota + 1
	// Append adds frames, perhaps none, at the end of the connection's shard.
	Append
	// Read returns frames as they are stored.
	Read
	// Check asks the node to verify frames that a reader found damaged.
	Check
)

// Request is the head of a request.
type Request struct {
	Op         Op
	Block      ids.Block
	Column     ids.Column
	Replica    bool
	Generation ids.Generation
	Span       chunk.Span
	// Token is the block's. An Append needs none, as its connection has shown one.
	Token [credentials.TokenSize]byte
	// Sync makes an Append's reply wait until the whole shard is durable.
	Sync bool
	// Reclaims lets the shard that a Create makes use half of the reserve.
	Reclaims bool
	// Borrows lets it use the ballast.
	Borrows bool
}

// Key is the key of the shard that r names.
func (r Request) Key() chunk.Key { return chunk.KeyOf(r.Block, r.Column, r.Replica) }

// Encode appends r's wire form to b.
func (r Request) Encode(b []byte) []byte {
	var flags byte
	if r.Replica {
		flags |= flagReplica
	}
	if r.Sync {
		flags |= flagSync
	}
	if r.Reclaims {
		flags |= flagReclaims
	}
	if r.Borrows {
		flags |= flagBorrows
	}
	b = append(b, version, byte(r.Op), flags, byte(r.Column))
	b = binary.BigEndian.AppendUint32(b, uint32(r.Span.From))
	b = binary.BigEndian.AppendUint32(b, uint32(r.Span.To))
	b = binary.BigEndian.AppendUint64(b, uint64(r.Block))
	return append(binary.BigEndian.AppendUint64(b, uint64(r.Generation)), r.Token[:]...)
}

// Conn is one end of a connection, for one goroutine at a time.
type Conn struct {
	net.Conn
	in   *bufio.Reader
	head [requestSize]byte
}

// NewConn wraps a connection that has been greeted.
func NewConn(c net.Conn) *Conn {
	return &Conn{Conn: c, in: bufio.NewReaderSize(c, requestSize+ShortRun*chunk.FrameSize)}
}

// Call sends a request with its frames, and fills into from a successful reply.
// A refusal is the node's answer; after err the connection is useless.
func (c *Conn) Call(r Request, frames [][]byte, into []byte) (refusal, err error) {
	if err := c.Ask(r, frames); err != nil {
		return nil, err
	}
	return c.Answer(into)
}

// Ask is the first half of Call.
func (c *Conn) Ask(r Request, frames [][]byte) error {
	return c.send(r.Encode(c.head[:0]), frames...)
}

// Answered waits a while for the reply to a read of at most ShortRun chunks, and reports
// whether all of it has come, with no refusal. It consumes nothing.
func (c *Conn) Answered(span chunk.Span, within time.Duration) bool {
	if c.SetReadDeadline(time.Now().Add(within)) != nil {
		return false
	}
	b, err := c.in.Peek(1)
	if err == nil && b[0] == 0 {
		_, err = c.in.Peek(3 + span.Len()*chunk.FrameSize)
	}
	return c.SetReadDeadline(time.Time{}) == nil && err == nil && c.in.Buffered() == 3+span.Len()*chunk.FrameSize
}

// Answer is the second half of Call.
func (c *Conn) Answer(into []byte) (refusal, err error) {
	if err := c.Receive(c.head[:3]); err != nil {
		return nil, err
	}
	kind, text := int(c.head[0]), int(binary.BigEndian.Uint16(c.head[1:]))
	if kind == 0 && text > 0 {
		return nil, errs.Invalid.Errorf("malformed shard reply %x", c.head[:3])
	}
	if kind == 0 {
		return nil, c.Receive(into)
	}
	b := make([]byte, kind+text)
	if err := c.Receive(b); err != nil {
		return nil, err
	}
	return errs.Kind(b[:kind]).Errorf("%s", b[kind:]), nil
}

// Next returns the next request, whose span is within bounds.
func (c *Conn) Next() (Request, error) {
	b := c.head[:]
	if err := c.Receive(b); err != nil {
		return Request{}, err
	}
	if b[0] > version {
		return Request{}, errs.TooNew.Errorf("the request has transfer version %d and this DataNode speaks %d: upgrade it", b[0], version)
	}
	from, to := binary.BigEndian.Uint32(b[4:]), binary.BigEndian.Uint32(b[8:])
	r := Request{
		Op:         Op(b[1]),
		Replica:    b[2]&flagReplica != 0,
		Sync:       b[2]&flagSync != 0,
		Reclaims:   b[2]&flagReclaims != 0,
		Borrows:    b[2]&flagBorrows != 0,
		Column:     ids.Column(b[3]),
		Span:       chunk.Span{From: int(from), To: int(to)},
		Block:      ids.Block(binary.BigEndian.Uint64(b[12:])),
		Generation: ids.Generation(binary.BigEndian.Uint64(b[20:])),
		Token:      [credentials.TokenSize]byte(b[tokenAt:]),
	}
	known := b[0] == version && r.Op >= Create && r.Op <= Check && b[2] <= flagReplica|flagSync|flagReclaims|flagBorrows
	bounded := from <= to && to <= chunk.MaxShard && to-from <= chunk.MaxRun
	if !known || !bounded || r.Block == 0 || (r.Op >= Read && from == to) {
		return Request{}, errs.Invalid.Errorf("malformed shard request %x", b[:tokenAt])
	}
	return r, nil
}

// Receive fills p.
func (c *Conn) Receive(p []byte) error {
	_, err := io.ReadFull(c.in, p)
	return err
}

// Reply answers a request with a refusal, or if that is nil with frames.
func (c *Conn) Reply(refusal error, frames []byte) error {
	if refusal == nil {
		return c.send(append(c.head[:0], 0, 0, 0), frames)
	}
	kind, text := errs.KindOf(refusal), refusal.Error()
	text = text[:min(len(text), maxText)]
	head := binary.BigEndian.AppendUint16(append(c.head[:0], byte(len(kind))), uint16(len(text)))
	return c.send(append(append(head, kind...), text...))
}

// Bare reports whether the connection is a socket with nothing in between, as ReplyFrom needs.
func (c *Conn) Bare() bool {
	_, bare := c.Conn.(syscall.Conn)
	return bare
}

// ReplyFrom answers a request with frames from a file.
func (c *Conn) ReplyFrom(frames disk.Range) error {
	if err := c.Reply(nil, nil); err != nil {
		return err
	}
	return frames.SendTo(c.Conn.(syscall.Conn))
}

func (c *Conn) send(head []byte, frames ...[]byte) error {
	return rpc.WriteAll(c.Conn, append(append(make(net.Buffers, 0, 1+len(frames)), head), frames...))
}
