package wire

import (
	"bytes"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// The filesystem's limits.
const (
	MaxName       = 255
	MaxTarget     = 4095
	MaxLinks      = 65000
	MaxFileSize   = 1<<63 - 1
	MaxXattrValue = 64 << 10
	// MaxXattrBytes bounds all the names and values on one inode.
	MaxXattrBytes = 256 << 10
	// MaxLocks bounds the locked ranges on one file.
	MaxLocks = 4096
	// InlineLimit is the size up to which a whole file lives in the NameNode.
	InlineLimit = 8 << 10
	// MaxInline bounds the inline bytes of one commit, and of one extent.
	MaxInline = 16 << 10
	// MaxBatch bounds the items in one request or page.
	MaxBatch = 1024
	// MaxSteps bounds how long one batch keeps other changes waiting.
	MaxSteps = 128
	// FewSteps takes its place while another client is at work.
	FewSteps = 4
	// MaxChecks covers a rename: two directories and two inodes.
	MaxChecks = 4
)

// Neighbourhood is how many inodes, by number, are fetched together. They were made together.
const Neighbourhood = 64

// CallbackTerm is how long a poll lets a client trust its callbacks.
const CallbackTerm = time.Second

// NewTime is the wire form of t.
func NewTime(t time.Time) *Time { return &Time{Seconds: t.Unix(), Nanos: uint32(t.Nanosecond())} }

// Value is the time that t describes; the start of 1970 for nil.
func (t *Time) Value() time.Time { return time.Unix(t.GetSeconds(), int64(t.GetNanos())) }

// End is the file offset after the extent's last byte.
func (e *Extent) End() int64 { return e.Offset + e.Length }

// Hole reports whether the extent has no bytes.
func (e *Extent) Hole() bool { return e.Block == 0 && len(e.Inline) == 0 }

func (e *Extent) hasBytes() bool { return !e.Hole() }

// Staged reports whether the extent is inline beyond what a small file keeps so.
func (e *Extent) Staged() bool { return len(e.Inline) > 0 && e.End() > InlineLimit }

// Slice returns the part of the extent within the file range [from, to), which
// must overlap it.
func (e *Extent) Slice(from, to int64) *Extent {
	from, to = max(from, e.Offset), min(to, e.End())
	part := &Extent{Offset: from, Length: to - from, Block: e.Block, Born: e.Born, Died: e.Died}
	if e.Block != 0 {
		part.BlockOffset = e.BlockOffset + from - e.Offset
	} else if len(e.Inline) > 0 {
		part.Inline = e.Inline[from-e.Offset : to-e.Offset]
	}
	return part
}

// CheckName says why no directory can have a name, or returns nil.
func CheckName(name []byte) error {
	switch {
	case len(name) > MaxName:
		return errs.NameTooLong
	case len(name) == 0 || string(name) == "." || string(name) == ".." || bytes.ContainsAny(name, "/\x00"):
		return errs.Invalid.Errorf("%q cannot be a name", name)
	}
	return nil
}
