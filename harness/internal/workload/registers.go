package workload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// registers reads and swaps one page of a shared file, under a lock.
type registers struct{ rota }

const (
	opRead = "read"
	opSwap = "swap"

	registerSize = 4096
	// registerOffset is past the part of a file that the NameNode keeps.
	registerOffset = 64 << 10
	// garbled is what is read from bytes that no call wrote.
	garbled = -1
)

// stamp returns size bytes that say which value they are.
func stamp(value int64, size int) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(value)), rig.Pattern(value).Bytes(0, size-8)...)
}

// unstamp is the reverse of stamp.
func unstamp(b []byte, size int) int64 {
	if len(b) == size {
		if value := int64(binary.BigEndian.Uint64(b)); bytes.Equal(b, stamp(value, size)) {
			return value
		}
	}
	return garbled
}

func (r *registers) step(w *worker) {
	c := &call{Op: opSwap, Bytes: registerSize}
	if c.Value, c.Object = r.next("register"); w.dice.IntN(3) == 0 {
		c.Op, c.Value = opRead, 0
	}
	write := c.write
	if w.dice.IntN(2) == 0 {
		// A lock that is lost in the pause must also fence what is opened afterwards.
		write = func(d Directory, _ File) error {
			w.t.Sleep(w.options.Pace / 2)
			again, err := d.Open(c.Object, unix.O_WRONLY)
			if err != nil {
				return err
			}
			return errors.Join(c.write(d, again), again.Close())
		}
	}
	w.do(c, func(d Directory) error { return c.onRegister(d, write) })
}

func (c *call) write(_ Directory, f File) error {
	_, err := f.WriteAt(stamp(c.Value, registerSize), registerOffset)
	return err
}

// onRegister calls write under the lock, if the call is a swap.
func (c *call) onRegister(d Directory, write func(d Directory, locked File) error) (err error) {
	flags, lock := unix.O_RDWR, unix.LOCK_EX
	if c.Op == opRead {
		flags, lock = unix.O_RDONLY, unix.LOCK_SH
	}
	f, err := d.Open(c.Object, flags|unix.O_CREAT)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := f.Flock(lock); err != nil {
		return err
	}
	page := make([]byte, registerSize)
	if n, err := f.ReadAt(page, registerOffset); err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if n > 0 {
		c.Got = unstamp(page[:n], registerSize)
	}
	if c.Void = false; c.Op == opSwap {
		if err := write(d, f); err != nil {
			return err
		}
	}
	// With no fsync: letting go of the lock must commit.
	return f.Flock(unix.LOCK_UN)
}

func (r *registers) check(w *worker) {
	for object := range w.of(opRead, opSwap) {
		c := &call{Op: opRead, Object: object}
		w.do(c, func(d Directory) error { return c.onRegister(d, nil) })
	}
	w.t.Check("linearizable-registers", linearizable(registerModel, w.of(opRead, opSwap), w.options.Dir))
}

var registerModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		c := input.(*call)
		switch {
		case c.Got != state:
			// A swap that failed can take effect only over the value that it read.
			return c.Error != "" && c.Got != garbled, state
		case c.Op == opSwap:
			return true, c.Value
		}
		return true, state
	},
}
