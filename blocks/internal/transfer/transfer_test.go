package transfer

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// canned is a peer that has already said all it will.
type canned struct {
	net.Conn
	said  io.Reader
	heard bytes.Buffer
}

func (c *canned) Read(p []byte) (int, error)  { return c.said.Read(p) }
func (c *canned) Write(p []byte) (int, error) { return c.heard.Write(p) }

func saying(b []byte) *Conn { return NewConn(&canned{said: bytes.NewReader(b)}) }

var goldenRequests = map[string]Request{
	"01010502" + "0000000000000000" + "0000000000000007" + "0000000000000001": {Op: Create, Block: 7, Column: 2, Replica: true, Reclaims: true, Generation: 1},
	"01010c00" + "0000000000000000" + "0000000000000008" + "0000000000000001": {Op: Create, Block: 8, Reclaims: true, Borrows: true, Generation: 1},
	"0102020d" + "0000001000000020" + "0000000100000000" + "0000000000000003": {Op: Append, Block: 1 << 32, Column: 13, Generation: 3, Span: chunk.Span{From: 16, To: 32}, Sync: true},
	"01030000" + "00007f0000008000" + "0000000000000001" + "0000000000000000": {Op: Read, Block: 1, Span: chunk.Span{From: chunk.MaxShard - chunk.MaxRun, To: chunk.MaxShard}},
}

func TestGoldenRequests(t *testing.T) {
	for want, r := range goldenRequests {
		r.Token[0], r.Token[31] = 0xab, 0xcd
		want += "ab" + strings.Repeat("00", 30) + "cd"
		got, err := saying(r.Encode(nil)).Next()
		if encoded := hex.EncodeToString(r.Encode(nil)); encoded != want || got != r || err != nil {
			t.Errorf("%+v is sent as %s and received as %+v, %v", r, encoded, got, err)
		}
	}
}

func FuzzRequest(f *testing.F) {
	for _, r := range goldenRequests {
		f.Add(r.Encode(nil))
	}
	f.Add([]byte{1, 3})
	f.Add(bytes.Repeat([]byte{0xff}, requestSize))
	f.Add(Request{Op: Read, Block: 1, Span: chunk.Span{From: 2, To: 1}}.Encode(nil))
	f.Add(Request{Op: Append, Block: 1, Span: chunk.Span{To: chunk.MaxRun + 1}}.Encode(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		r, err := saying(b).Next()
		if err != nil {
			if len(b) >= requestSize && !errors.Is(err, errs.Invalid) && !errors.Is(err, errs.TooNew) {
				t.Fatalf("a whole request is refused with %v", err)
			}
			return
		}
		if n := r.Span.Len(); n < 0 || n > chunk.MaxRun || r.Span.To > chunk.MaxShard || !bytes.HasPrefix(b, r.Encode(nil)) {
			t.Fatalf("%x is accepted as %+v", b, r)
		}
	})
}

func FuzzReply(f *testing.F) {
	refused := new(canned)
	if err := NewConn(refused).Reply(errs.Sealed.Errorf("block 7 is sealed"), nil); err != nil {
		f.Fatal(err)
	}
	for _, b := range [][]byte{refused.heard.Bytes(), []byte("\x00\x00\x00data"), []byte("\x00\x00\x00da"), []byte("\x00\x00\x01xdata"), {0xff, 0xff, 0xff}, {}} {
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		into := make([]byte, 4)
		refusal, err := saying(b).Call(Request{Op: Read, Block: 1}, nil, into)
		switch {
		case err != nil:
		case refusal != nil:
			if kind := errs.KindOf(refusal); kind == "" || !bytes.HasPrefix(b[3:], []byte(kind)) {
				t.Fatalf("%q is taken for a refusal of kind %q", b, kind)
			}
		case !bytes.HasPrefix(b, append([]byte{0, 0, 0}, into...)):
			t.Fatalf("%q is taken for success, with %q", b, into)
		}
	})
}
