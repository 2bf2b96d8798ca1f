package chunk

import (
	"math/bits"
	"sync"
)

// Buffer is pooled room for frames.
type Buffer struct{ Frames []byte }

// pools[i] holds buffers of 1<<i frames. The garbage collector empties them.
var pools [9]sync.Pool

// NewBuffer returns room for 1 to MaxRun frames, holding arbitrary bytes.
func NewBuffer(frames int) *Buffer {
	class := bits.Len(uint(frames - 1))
	b, ok := pools[class].Get().(*Buffer)
	if !ok {
		b = &Buffer{make([]byte, FrameSize<<class)}
	}
	b.Frames = b.Frames[:frames*FrameSize]
	return b
}

// Free gives b back. It accepts nil.
func (b *Buffer) Free() {
	if b != nil {
		pools[bits.Len(uint(cap(b.Frames)/FrameSize-1))].Put(b)
	}
}
