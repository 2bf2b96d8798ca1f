package store

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// A directory of format 1. These bytes never change.
const (
	goldenState = `53464a4d 00000001 00000003 0000000000000005 0000000000000007
		0000000000000009 0000000000000004 0000000000000002 0000000000000003 e0f1b472`
	goldenSegment = `53464a53 00000001 01020304 00000800 e87cfcb2`
	goldenBatch   = `c1e2833f 0000001b 0000000000000009 0000000000000004 0000000000000009
		020ed9b5 00000003 000000000000000a 0000000000000005 616263`
)

func golden(t testing.TB, text string, size int) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	must(t, err)
	return append(b, zeros[:max(size-len(b), 0)]...)
}

func goldenDisk(t testing.TB, batches []byte) disk.FS {
	d := memdisk.New()
	segment := append(golden(t, goldenSegment, sector), batches...)
	must(t, disk.ReplaceFile(d, "/segment-000000000002", append(segment, zeros[:max(testSegment-len(segment), 0)]...)))
	must(t, disk.ReplaceFile(d, "/state", golden(t, goldenState, 0)))
	return d
}

func TestFormatOneIsReadAndWritten(t *testing.T) {
	l := open(t, goldenDisk(t, golden(t, goldenBatch, sector)))
	defer l.Close()
	if got := contents(t, l); got != "promised 5 base {9 4}: abc" || l.State().Condition != protocol.Condition_WHOLE {
		t.Errorf("read %q, %v", got, l.State())
	}
	written := goldenDisk(t, nil)
	l = open(t, written)
	defer l.Close()
	must(t, errors.Join(put(l, 9, 5, 9, "abc"), l.Promise(5, 7)))
	want := snapshot(t, goldenDisk(t, golden(t, goldenBatch, sector)))
	const segment = "segment-000000000002"
	if got := snapshot(t, written)[segment]; got != want[segment] {
		t.Errorf("the segment is\n%x", got)
	}
	if got := l.segments[0].encode(); !bytes.Equal(got, golden(t, goldenSegment, 0)) {
		t.Errorf("the segment header is %x", got)
	}
}

func TestFormatOneBecomesFormatTwo(t *testing.T) {
	d := goldenDisk(t, golden(t, goldenBatch, sector))
	l := open(t, d)
	must(t, l.SetVoters("a, b, c", 7))
	l.Close()
	sealed := func(b []byte) string { return string(binary.BigEndian.AppendUint32(b, record.Checksum(0, b))) }
	const header = "SFJM\x00\x00\x00\x02"
	old, one := golden(t, goldenState, 0), make([]byte, 4092)
	copy(one, header+string(old[8:len(old)-4])+"a, b, c")
	one[len(one)-1] = 7
	files := snapshot(t, d)
	if files["state"] != sealed([]byte(header)) || files["manifest"] != strings.Repeat(sealed(one), 2) {
		t.Errorf("state is %x, and manifest %x", files["state"], files["manifest"])
	}
	l = open(t, d)
	defer l.Close()
	voters, number := l.Voters()
	if got := contents(t, l); got != "promised 5 base {9 4}: abc" || voters != "a, b, c" || number != 7 {
		t.Errorf("read %q, with the voters %q of number %d", got, voters, number)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	d, state := goldenDisk(t, nil), []byte("SFJM\x00\x00\x00\x03anything")
	must(t, disk.ReplaceFile(d, "/state", binary.BigEndian.AppendUint32(state, record.Checksum(0, state))))
	if _, err := Open(d, "/", testOptions); !errors.Is(err, errs.TooNew) {
		t.Errorf("got %v", err)
	}
}

// Whatever a segment holds, the log opens and all that it claims can be read.
// The second input is sealed into a batch, so that it gets past the checksums.
func FuzzOpen(f *testing.F) {
	f.Add(golden(f, goldenBatch, 0), []byte("more"), uint8(10), uint8(5))
	f.Add([]byte{}, []byte{}, uint8(9), uint8(4))
	f.Fuzz(func(t *testing.T, raw, data []byte, txid, epoch uint8) {
		raw = append(bytes.Clone(raw), zeros[:-len(raw)&(sector-1)]...)
		b := batch{prev: protocol.At(uint64(txid), uint64(epoch)), run: record.New(protocol.At(uint64(txid)+1, 5), data)}
		l := open(t, goldenDisk(t, append(raw, b.encode(nil, uint32(0x01020304+sector+len(raw)))...)))
		defer l.Close()
		contents(t, l)
	})
}

// Only what encode produces is taken for a batch.
func FuzzDecodeBatch(f *testing.F) {
	const seed = 0x01020304 + sector
	f.Add(golden(f, goldenBatch, sector))
	f.Add(golden(f, goldenBatch, 0))
	f.Fuzz(func(t *testing.T, raw []byte) {
		// The header is given its checksum, or nothing would get past that.
		if raw = bytes.Clone(raw); len(raw) >= batchHeader {
			binary.BigEndian.PutUint32(raw, record.Checksum(seed, raw[4:batchHeader]))
		}
		b, ok := decodeBatch(raw, seed)
		if used := batchHeader + len(b.run); ok && (b.size() > len(raw) || !bytes.Equal(b.encode(nil, seed)[:used], raw[:used])) {
			t.Errorf("%x encodes as %x", raw, b.encode(nil, seed))
		}
	})
}

// Whatever fields the state file has under a sound checksum, the log opens and
// all that it claims can be read.
func FuzzStateFile(f *testing.F) {
	state := golden(f, goldenState, 0)
	f.Add(state[8 : len(state)-4])
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, fields []byte) {
		d := goldenDisk(t, golden(t, goldenBatch, sector))
		must(t, disk.ReplaceFile(d, "/state", seal(manifestMagic, 1, fields)))
		l := open(t, d)
		defer l.Close()
		contents(t, l)
	})
}
