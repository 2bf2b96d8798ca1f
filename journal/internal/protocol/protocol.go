// Package protocol is what passes between NameNodes and JournalNodes;
// journal.proto is the specification. The connection's greeting carries its
// version.
package protocol

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/journal/internal/record"
)

var (
	// GetState never waits for a disk.
	GetState = rpc.Method[StateRequest, State]{Name: "Journal.State", Role: credentials.Admin}
	// Promise answers once the promise is durable, or refuses it as fenced. A
	// node that does not count answers with its state and promises nothing.
	Promise = rpc.Method[PromiseRequest, State]{Name: "Journal.Promise", Role: credentials.Node}
	// Read answers with one run.
	Read = rpc.Method[ReadRequest, ReadReply]{Name: "Journal.Read", Role: credentials.Admin}
	// Listen says what has been heard of a leader. It never waits for a disk.
	Listen = rpc.Method[ListenRequest, Heard]{Name: "Journal.Listen", Role: credentials.Node}
)

const (
	// AppendChannel is a Stream of AppendRequest and AppendReply in turn. It
	// spares each commit the hand-offs between goroutines that a call costs.
	AppendChannel = "Journal.Append"
	// BeatChannel is a Stream of Beat.
	BeatChannel = "Journal.Beat"
	// BeatEvery is the time between beats. Every other one goes out with a node's other periodic jobs.
	BeatEvery = pace.Beat / 2
	// Overdue is the time after which one has been missed.
	Overdue = BeatEvery + 50*time.Millisecond
)

// At is a position from the wire.
func At(txid, epoch uint64) record.Position {
	return record.Position{Txid: ids.Txid(txid), Epoch: ids.Epoch(epoch)}
}

// Counts reports whether the node may be part of a majority; false for nil.
func (s *State) Counts() bool {
	return s.GetCondition() == Condition_WHOLE || s.GetCondition() == Condition_TORN
}

// FallsShortOf reports whether a log in this state lacks what m says was promised
// or synced. Only a later writer's records may have replaced that.
func (s *State) FallsShortOf(m *Mark) bool {
	txid := m.Txid
	if s.Condition == Condition_TORN {
		txid = m.EarlierTxid
	}
	return s.Promised < m.Epoch || s.LastTxid < txid && (s.Promised == m.Epoch || s.LastEpoch == m.Epoch)
}

// Committed is the latest record that is known to be committed; zero for nil.
func (s *Seen) Committed() record.Position { return At(s.GetCommittedTxid(), s.GetCommittedEpoch()) }

// Stream carries messages for one goroutine, each after its length as a
// big-endian u32.
type Stream struct {
	in     *bufio.Reader
	out    io.Writer
	buffer []byte
}

// NewStream returns a stream over conn.
func NewStream(conn io.ReadWriter) *Stream {
	return &Stream{in: bufio.NewReaderSize(conn, 64<<10), out: conn}
}

// Send sends m in one write.
func (s *Stream) Send(m proto.Message) (err error) {
	size := codec.Size(m)
	if s.buffer, err = codec.Append(binary.BigEndian.AppendUint32(s.buffer[:0], uint32(size)), m, size); err != nil {
		return err
	}
	_, err = s.out.Write(s.buffer)
	return err
}

// Receive replaces m with the next message.
func (s *Stream) Receive(m proto.Message) error {
	body, err := s.next()
	if err != nil {
		return err
	}
	return codec.Unmarshal(body, m)
}

// runField is the number of AppendRequest.Run.
const runField = 6

// ReceiveAppend is Receive, but does not copy the run, which lasts until the stream's next call.
func (s *Stream) ReceiveAppend(r *AppendRequest) error {
	body, err := s.next()
	if err != nil {
		return err
	}
	for rest := body; len(rest) > 0; {
		number, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			break
		}
		if number == runField && kind == protowire.BytesType {
			err = errors.Join(codec.Unmarshal(body[:len(body)-len(rest)], r), codec.Merge(rest[size:], r))
			_, _, tag := protowire.ConsumeTag(rest)
			r.Run, _ = protowire.ConsumeBytes(rest[tag:])
			return err
		}
		rest = rest[size:]
	}
	return codec.Unmarshal(body, r)
}

func (s *Stream) next() ([]byte, error) {
	head, err := s.in.Peek(4)
	if err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(head))
	if size > rpc.MaxMessage {
		return nil, errs.TooBig.Errorf("a message of %d bytes is over the limit of %d", size, rpc.MaxMessage)
	}
	s.buffer = slices.Grow(s.buffer[:0], 4+size)[:4+size]
	_, err = io.ReadFull(s.in, s.buffer)
	return s.buffer[4:], err
}
