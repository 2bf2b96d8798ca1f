// Package codec encodes protobuf messages, with generated code for those that have it.
//
// A commit is some thirty encodings in processes that have just woken, and the library's
// tables are slow to walk while the processor's caches are cold. The bytes mean the same.
//
// Generated code does not check that strings are UTF-8, bound nesting or drop unknown
// fields. So Unmarshal and Merge are only for what this process or a daemon has written.
// Decode what a client sends with the library. The package has no state.
package codec

import (
	"slices"

	"google.golang.org/protobuf/proto"
)

type generated interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

// Size is the length of a message's encoding.
func Size(m proto.Message) int {
	if g, ok := m.(generated); ok {
		return g.SizeVT()
	}
	return proto.Size(m)
}

// Marshal encodes a message.
func Marshal(m proto.Message) ([]byte, error) { return Append([]byte{}, m, Size(m)) }

// Append adds the encoding of a message whose Size has just been taken.
func Append(b []byte, m proto.Message, size int) ([]byte, error) {
	b = slices.Grow(b, size)
	g, ok := m.(generated)
	if !ok {
		return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(b, m)
	}
	b = b[:len(b)+size]
	_, err := g.MarshalToSizedBufferVT(b) // it fills from the end
	return b, err
}

// Unmarshal replaces a message with what b encodes.
func Unmarshal(b []byte, m proto.Message) error {
	proto.Reset(m)
	return Merge(b, m)
}

// Merge adds what b encodes to a message.
func Merge(b []byte, m proto.Message) error {
	if g, ok := m.(generated); ok {
		return g.UnmarshalVT(b)
	}
	return proto.UnmarshalOptions{Merge: true}.Unmarshal(b, m)
}
