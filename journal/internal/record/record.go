// Package record encodes journal records. The writer encodes each once, and
// the same bytes cross the wire and lie on disk, so one checksum covers it from
// writer to reader:
//
//	crc32c of the rest u32 | len u32 | txid u64 | epoch u64 | data
//
// Numbers are big-endian. A run is consecutive records, back to back.
package record

import (
	"encoding/binary"
	"hash/crc32"
	"iter"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

const (
	// MaxData bounds a record's data.
	MaxData = 4 << 20
	// Overhead is what encoding adds to the data.
	Overhead = 24
	// RunTarget is the size that only a run of one record exceeds.
	RunTarget = 1 << 20
	// MaxRun bounds a run.
	MaxRun = MaxData + Overhead
)

// Position names a record. Two logs that hold the same position are the same
// up to it. Epoch zero marks the place before a journal's first record.
type Position struct {
	Txid  ids.Txid
	Epoch ids.Epoch
}

// Before reports whether a log that ends at p is less up to date than one that ends at q.
func (p Position) Before(q Position) bool {
	return p.Epoch < q.Epoch || p.Epoch == q.Epoch && p.Txid < q.Txid
}

// Record is one encoded record.
type Record []byte

// Position is where the record belongs.
func (r Record) Position() Position {
	return Position{ids.Txid(binary.BigEndian.Uint64(r[8:])), ids.Epoch(binary.BigEndian.Uint64(r[16:]))}
}

// Data shares the record's memory.
func (r Record) Data() []byte { return r[Overhead:len(r):len(r)] }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the checksum of every journal format.
func Checksum(seed uint32, b []byte) uint32 { return crc32.Update(seed, castagnoli, b) }

// New encodes a copy of data.
func New(at Position, data []byte) Record {
	r := make(Record, Overhead+len(data))
	binary.BigEndian.PutUint32(r[4:], uint32(len(data)))
	binary.BigEndian.PutUint64(r[8:], uint64(at.Txid))
	binary.BigEndian.PutUint64(r[16:], uint64(at.Epoch))
	copy(r[Overhead:], data)
	binary.BigEndian.PutUint32(r, Checksum(0, r[4:]))
	return r
}

func size(run []byte) int { return Overhead + int(binary.BigEndian.Uint32(run[4:])) }

// Check verifies that run is whole and follows prev, and returns where it ends.
func Check(prev Position, run []byte) (Position, error) {
	for len(run) > 0 {
		if len(run) < Overhead || size(run) > min(len(run), MaxRun) {
			return prev, errs.Corrupt.Errorf("journal record %d is cut short", prev.Txid+1)
		}
		r := Record(run[:size(run)])
		if binary.BigEndian.Uint32(r) != Checksum(0, r[4:]) {
			return prev, errs.Corrupt.Errorf("journal record %d fails its checksum", prev.Txid+1)
		}
		at := r.Position()
		if at.Txid != prev.Txid+1 || at.Epoch < max(prev.Epoch, 1) {
			return prev, errs.Corrupt.Errorf("journal record %+v cannot follow %+v", at, prev)
		}
		prev, run = at, run[len(r):]
	}
	return prev, nil
}

// All yields the records of a run that has passed Check.
func All(run []byte) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for rest := run; len(rest) > 0 && yield(rest[:size(rest)]); {
			rest = rest[size(rest):]
		}
	}
}

// Fits reports whether r may join run.
func Fits(run []byte, r Record) bool { return len(run) == 0 || len(run)+len(r) <= RunTarget }
