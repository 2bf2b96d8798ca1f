package rpc

import (
	"bufio"
	"encoding/binary"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
)

type frameType byte

const (
	frameCall        frameType = iota + 1 // label is the method, body the request
	frameCancel                           // the caller has stopped waiting
	frameReply                            // body is the reply
	frameError                            // label is the kind, body the text
	frameRevocations                      // body is the sender's revocation list
)

// frame is one message of the calls channel. Its length comes first, so that a
// server can find room for the body, or refuse it, before reading it:
//
//	type u8 | call id u64 | label length u8 | body length u32 | label | body
type frame struct {
	typ   frameType
	id    uint64
	label string
	size  int
	body  []byte
}

const frameHeader = 14

func appendHead(b []byte, typ frameType, id uint64, label string, size int) []byte {
	b = binary.BigEndian.AppendUint64(append(b, byte(typ)), id)
	return append(binary.BigEndian.AppendUint32(append(b, byte(len(label))), uint32(size)), label...)
}

// encodeFrame returns the bytes of a frame that carries a message.
func encodeFrame(typ frameType, id uint64, label string, body proto.Message) ([]byte, error) {
	size := codec.Size(body)
	if size > MaxMessage {
		return nil, errs.TooBig.Errorf("a message of %d bytes is over the limit of %d", size, MaxMessage)
	}
	b := appendHead(make([]byte, 0, frameHeader+len(label)+size), typ, id, label, size)
	b, err := codec.Append(b, body, size)
	if err != nil {
		return nil, errs.Invalid.Errorf("%w", err)
	}
	return b, nil
}

func rawFrame(typ frameType, id uint64, label string, body []byte) []byte {
	return append(appendHead(nil, typ, id, label, len(body)), body...)
}

func errorFrame(id uint64, err error) []byte {
	text := err.Error()
	return rawFrame(frameError, id, string(errs.KindOf(err)), []byte(text[:min(len(text), maxErrorText)]))
}

// readHead reads a frame up to its body.
func readHead(in *bufio.Reader) (frame, error) {
	b, err := in.Peek(frameHeader)
	if err != nil {
		return frame{}, err
	}
	end, size := frameHeader+int(b[9]), binary.BigEndian.Uint32(b[10:])
	if size > MaxMessage {
		return frame{}, errs.Unavailable.Errorf("the peer sent a message of %d bytes, over the limit of %d", size, MaxMessage)
	}
	if b, err = in.Peek(end); err != nil {
		return frame{}, err
	}
	f := frame{typ: frameType(b[0]), id: binary.BigEndian.Uint64(b[1:]), label: string(b[frameHeader:]), size: int(size)}
	_, err = in.Discard(end)
	return f, err
}

func (f *frame) readBody(in *bufio.Reader) error {
	f.body = make([]byte, f.size)
	_, err := io.ReadFull(in, f.body)
	return err
}
