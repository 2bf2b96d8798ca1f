package codec_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/steadfs/steadfs/internal/base/codec"
	_ "github.com/steadfs/steadfs/metadata" // for its messages, the journal's and the wire's
)

// fill sets each field with a chance of one in every, half of the scalars to their zero.
func fill(r *rand.Rand, m protoreflect.Message, every, depth int) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch f := fields.Get(i); {
		case r.IntN(every) > 0 || f.IsMap() || f.Message() != nil && depth == 0:
		case f.IsList():
			for list := m.Mutable(f).List(); list.Len() < 2; {
				list.Append(value(r, f, list.NewElement(), every, depth))
			}
		default:
			m.Set(f, value(r, f, m.NewField(f), every, depth))
		}
	}
	if r.IntN(4) == 0 { // as from a later release
		m.SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 9999, protowire.VarintType), 7))
	}
}

func value(r *rand.Rand, f protoreflect.FieldDescriptor, zero protoreflect.Value, every, depth int) protoreflect.Value {
	if f.Message() != nil {
		fill(r, zero.Message(), every, depth-1)
		return zero
	}
	if r.IntN(2) == 0 {
		return zero
	}
	n, text := r.Uint64()>>(r.IntN(3)*30), strings.Repeat("é", r.IntN(100))
	switch zero.Interface().(type) {
	case bool:
		return protoreflect.ValueOf(true)
	case int32:
		return protoreflect.ValueOf(int32(n))
	case uint32:
		return protoreflect.ValueOf(uint32(n))
	case int64:
		return protoreflect.ValueOf(int64(n))
	case uint64:
		return protoreflect.ValueOf(n)
	case float64:
		return protoreflect.ValueOf(r.NormFloat64())
	case protoreflect.EnumNumber:
		return protoreflect.ValueOfEnum(protoreflect.EnumNumber(n % 5))
	case string:
		return protoreflect.ValueOf(text)
	}
	return protoreflect.ValueOf([]byte(text + "\xff"))
}

// This also fails if a field has been added and the codecs have not been generated again.
func TestGeneratedCodecsAgreeWithTheLibrary(t *testing.T) {
	var generated int
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		if !strings.HasPrefix(string(kind.Descriptor().FullName()), "steadfs.") {
			return true
		}
		if _, ok := kind.Zero().Interface().(interface{ SizeVT() int }); ok {
			generated++
		}
		r, got := rand.New(rand.NewPCG(1, 2)), kind.New().Interface()
		for round := range 20 {
			want := kind.New().Interface()
			fill(r, want.ProtoReflect(), 1+round%3, 3)
			check := func(how string, err error) {
				if err != nil || !proto.Equal(want, got) {
					t.Fatalf("%T, %s: %v\n%s", want, how, err, cmp.Diff(want, got, protocmp.Transform()))
				}
			}
			ours, err := codec.Append([]byte("head"), want, codec.Size(want))
			theirs, _ := proto.Marshal(want)
			if err != nil || string(ours[:4]) != "head" || len(ours) != 4+len(theirs) {
				t.Fatalf("%T takes %d bytes after %q, not %d: %v", want, len(ours)-4, ours[:4], len(theirs), err)
			}
			check("read by the library", proto.Unmarshal(ours[4:], got))
			err = codec.Unmarshal(theirs, got)
			clear(theirs) // callers reuse their buffers
			check("written by the library", err)
			if c, ok := want.(interface{ CloneMessageVT() proto.Message }); ok {
				got = c.CloneMessageVT()
				check("cloned", nil)
			}
		}
		return true
	})
	if generated < 100 {
		t.Errorf("only %d messages have generated codecs: run make generate", generated)
	}
}
