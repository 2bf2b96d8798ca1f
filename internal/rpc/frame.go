package rpc

import (
	"bytes"
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/proto"
	"storj.io/drpc"
	"storj.io/drpc/drpcmanager"
	"storj.io/drpc/drpcstream"
	"storj.io/drpc/drpcwire"

	"github.com/steadfs/steadfs/internal/errs"
)

type frameType byte

const (
	frameCall   frameType = iota + 1 // label is the method, body the request
	frameCancel                      // the caller has stopped waiting
	frameReply                       // body is the reply
	frameError                       // label is the kind, body the text
)

// frame is one drpc message:
//
//	type u8 | call id u64 | len u8 | label | body
type frame struct {
	typ   frameType
	id    uint64
	label string
	body  []byte
}

const frameHeader = 10

var streamOptions = drpcmanager.Options{
	WriterBufferSize: 32 << 10,
	Reader:           drpcwire.ReaderOptions{MaximumBufferSize: MaxMessage + 1024},
	Stream:           drpcstream.Options{MaximumBufferSize: 128 << 10},
}

// encodeFrame returns a frame's bytes; body may be nil.
func encodeFrame(typ frameType, id uint64, label string, body proto.Message) ([]byte, error) {
	size := proto.Size(body)
	if size > MaxMessage {
		return nil, errs.TooBig.Errorf("a message of %d bytes is over the limit of %d", size, MaxMessage)
	}
	b := make([]byte, 0, frameHeader+len(label)+size)
	b = binary.BigEndian.AppendUint64(append(b, byte(typ)), id)
	b = append(append(b, byte(len(label))), label...)
	b, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(b, body)
	if err != nil {
		return nil, errs.Invalid.Errorf("%w", err)
	}
	return b, nil
}

// frameEncoding sends encoded frames and receives into a *frame.
type frameEncoding struct{}

func (frameEncoding) Marshal(msg drpc.Message) ([]byte, error) { return msg.([]byte), nil }

func (frameEncoding) Unmarshal(b []byte, msg drpc.Message) error {
	if len(b) < frameHeader || len(b) < frameHeader+int(b[9]) {
		return errors.New("truncated frame")
	}
	end := frameHeader + int(b[9])
	*msg.(*frame) = frame{frameType(b[0]), binary.BigEndian.Uint64(b[1:]), string(b[frameHeader:end]), bytes.Clone(b[end:])}
	return nil
}
