package store

import (
	"bytes"
	"encoding/binary"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// Format is the version of everything below. Numbers are big-endian.
//
//	state       "SFJM" | format u32 | crc u32
//	manifest    twice: "SFJM" | format u32 | fields of summary | voters | zeros | their number u64 | crc u32
//	segment     "SFJS" | 1 u32 | fields of segmentHeader | crc u32, then batches
//	batch       crc u32 | len u32 | prev txid u64 | prev epoch u64 | commit u64 | run
//
// Zeros pad the header and each batch to a whole sector, and fill the rest of
// the segment. A batch's crc covers its other four fields, and is seeded with
// the segment's salt plus the batch's offset so that no user's data passes for
// a batch.
//
// Format 1 has no manifest file and no voters, and its state file has the fields
// of summary before the crc. Open converts it.
const Format = 2

const (
	manifestMagic = "SFJM"
	segmentMagic  = "SFJS"
	sector        = 512
	batchHeader   = 32
	segmentFormat = 1
	// sealSize is what seal adds.
	sealSize   = 12
	numberSize = 8
	// manifestSize gives each copy of the manifest a page of its own.
	manifestSize = 4 << 10
)

// manifest is all that the log knows beside its records.
type manifest struct {
	summary
	// Voters is empty until a writer's set has been adopted.
	Voters string
	Number uint64
}

// summary is the part of a manifest that has a fixed size.
type summary struct {
	Condition protocol.Condition
	Promised  ids.Epoch
	Holder    uint64
	// Base is the record before the first one kept.
	Base record.Position
	// The log is in the segments numbered from Oldest, and below Next.
	Oldest, Next uint64
}

type segmentHeader struct {
	Salt uint32
	Size uint32
}

func (m manifest) encode() ([]byte, error) {
	body := make([]byte, manifestSize-sealSize-numberSize)
	n, err := binary.Encode(body, binary.BigEndian, m.summary)
	if copy(body[n:], m.Voters) < len(m.Voters) {
		return nil, errs.TooBig.Errorf("the JournalNodes' names may take %d bytes in all: use fewer or shorter ones", len(body)-n)
	}
	return seal(manifestMagic, Format, binary.BigEndian.AppendUint64(body, m.Number)), err
}

func decodeManifest(path string, body []byte) (m manifest, err error) {
	n, err := binary.Decode(body, binary.BigEndian, &m.summary)
	if err != nil {
		return manifest{}, errs.Corrupt.Errorf("%s is cut short", path)
	}
	if end := len(body) - numberSize; end >= n {
		m.Voters, m.Number = string(bytes.TrimRight(body[n:end], "\x00")), binary.BigEndian.Uint64(body[end:])
	}
	return m, nil
}

func (h segmentHeader) encode() []byte {
	return seal(segmentMagic, segmentFormat, binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, h.Salt), h.Size))
}

// decodeSegmentHeader reads the start of a segment's first sector.
func decodeSegmentHeader(path string, b []byte) (segmentHeader, error) {
	_, body, err := unseal(path, b[:sealSize+binary.Size(segmentHeader{})], segmentMagic)
	if err != nil {
		return segmentHeader{}, err
	}
	return segmentHeader{Salt: binary.BigEndian.Uint32(body), Size: binary.BigEndian.Uint32(body[4:])}, nil
}

func seal(magic string, format uint32, body []byte) []byte {
	b := append(binary.BigEndian.AppendUint32([]byte(magic), format), body...)
	return binary.BigEndian.AppendUint32(b, record.Checksum(0, b))
}

func unseal(path string, b []byte, magic string) (format uint32, body []byte, err error) {
	end := len(b) - 4
	if end < 8 || string(b[:4]) != magic || binary.BigEndian.Uint32(b[end:]) != record.Checksum(0, b[:end]) {
		return 0, nil, errs.Corrupt.Errorf("%s fails its checksum", path)
	}
	if format = binary.BigEndian.Uint32(b[4:]); format > Format {
		return 0, nil, errs.TooNew.Errorf("%s has format %d and this steadfs reads up to %d: upgrade it", path, format, Format)
	}
	return format, b[8:end], nil
}

// batch is what one write and one sync add to a segment.
type batch struct {
	prev   record.Position
	commit ids.Txid
	run    []byte
}

var zeros [512 << 10]byte

// size is the batch's size on disk.
func (b batch) size() int { return (batchHeader + len(b.run) + sector - 1) / sector * sector }

func (b batch) encode(buffer []byte, seed uint32) []byte {
	out := binary.BigEndian.AppendUint32(append(buffer[:0], 0, 0, 0, 0), uint32(len(b.run)))
	out = binary.BigEndian.AppendUint64(out, uint64(b.prev.Txid))
	out = binary.BigEndian.AppendUint64(out, uint64(b.prev.Epoch))
	out = binary.BigEndian.AppendUint64(out, uint64(b.commit))
	binary.BigEndian.PutUint32(out, record.Checksum(seed, out[4:]))
	out = append(out, b.run...)
	return append(out, zeros[:b.size()-len(out)]...)
}

// startsBatch reports whether b opens with a sound batch header.
func startsBatch(b []byte, seed uint32) bool {
	return len(b) >= batchHeader && binary.BigEndian.Uint32(b[4:]) != 0 &&
		binary.BigEndian.Uint32(b) == record.Checksum(seed, b[4:batchHeader])
}

// decodeBatch returns the batch that opens b, if all of it is there and sound.
func decodeBatch(b []byte, seed uint32) (batch, bool) {
	if !startsBatch(b, seed) {
		return batch{}, false
	}
	end := batchHeader + int(binary.BigEndian.Uint32(b[4:]))
	if end > len(b) {
		return batch{}, false
	}
	found := batch{
		prev:   protocol.At(binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint64(b[16:])),
		commit: ids.Txid(binary.BigEndian.Uint64(b[24:])),
		run:    b[batchHeader:end],
	}
	_, err := record.Check(found.prev, found.run)
	return found, err == nil && found.size() <= len(b)
}

// written is the length of b without its trailing zeros.
func written(b []byte) int {
	for len(b) >= sector && bytes.Equal(b[len(b)-sector:], zeros[:sector]) {
		b = b[:len(b)-sector]
	}
	return len(bytes.TrimRight(b, "\x00"))
}
