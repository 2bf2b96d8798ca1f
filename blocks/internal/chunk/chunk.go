// Package chunk is the form that shard bytes have on disk and on the wire, and
// the erasure code over it.
//
// A shard is a run of frames, each a chunk and its checksum:
//
//	4096 bytes | CRC32C u32 of (block u64 | column u32 | shard offset u64 | the bytes)
//
// Numbers are big-endian. Every replica of a block is a copy of column 0.
package chunk

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

const (
	// Size is the shard bytes in a frame.
	Size = ids.ChunkSize
	// FrameSize is a chunk with its checksum.
	FrameSize = Size + 4
	// MaxRun bounds the chunks in one buffer or request.
	MaxRun = 256
	// MaxShard bounds the chunks in a shard.
	MaxShard = ids.MaxBlockLength / Size
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Span is the chunks of a shard from From up to To.
type Span struct{ From, To int }

// Len is the number of chunks.
func (s Span) Len() int { return s.To - s.From }

// Count is the number of chunks in each shard of a block of whole stripes.
func Count(l ids.Layout, blockLength int64) int { return int(l.ShardLength(blockLength) / Size) }

// Key says which bytes a shard holds. Shards with equal keys are identical.
type Key struct {
	Block  ids.Block
	Column ids.Column
}

// KeyOf returns the key of a block's column.
func KeyOf(block ids.Block, column ids.Column, replica bool) Key {
	if replica {
		column = 0
	}
	return Key{block, column}
}

// Stamp writes the checksums of frames, which start at chunk first.
func (k Key) Stamp(first int, frames []byte) {
	place := k.place()
	for ; len(frames) > 0; first, frames = first+1, frames[FrameSize:] {
		binary.BigEndian.PutUint32(frames[Size:], sum(place, first, frames))
	}
}

// Check verifies the checksums of frames, which start at chunk first.
func (k Key) Check(first int, frames []byte) error {
	place := k.place()
	for ; len(frames) > 0; first, frames = first+1, frames[FrameSize:] {
		if len(frames) < FrameSize || binary.BigEndian.Uint32(frames[Size:]) != sum(place, first, frames) {
			return errs.Corrupt.Errorf("block %d column %d fails its checksum at offset %d", k.Block, k.Column, first*Size)
		}
	}
	return nil
}

func (k Key) place() *[20]byte {
	var place [20]byte
	binary.BigEndian.PutUint64(place[:], uint64(k.Block))
	binary.BigEndian.PutUint32(place[8:], uint32(k.Column))
	return &place
}

func sum(place *[20]byte, index int, frame []byte) uint32 {
	binary.BigEndian.PutUint64(place[12:], uint64(index)*Size)
	return crc32.Update(crc32.Checksum(place[:], castagnoli), castagnoli, frame[:Size])
}
