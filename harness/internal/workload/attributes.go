package workload

import (
	"errors"
	"io/fs"
	"strconv"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sys/unix"
)

// attributes sets and reads one file's mode, time and xattr, with no lock. Most calls
// read, so that many are answered from caches.
type attributes struct{ rota }

const (
	opChmod    = "chmod"
	opTouch    = "touch"
	opSetXattr = "setxattr"
	// opStat gets the time's value in Got, and the mode in Name.
	opStat     = "stat"
	opGetXattr = "getxattr"

	xattrName = "user.value"
	// A new file has no ownerMayRun, and a time after lastValue seconds.
	ownerMayRun = 0o100
	lastValue   = 1 << 29
)

var attributeOps = []string{opChmod, opTouch, opSetXattr, opStat, opStat, opStat, opStat, opGetXattr, opGetXattr}

func modeOf(value int64) int { return 0o700 | int(value%0o100) }

func (a *attributes) step(w *worker) {
	c := &call{Op: attributeOps[w.dice.IntN(len(attributeOps))]}
	if c.Value, c.Object = a.next("attributes"); c.Op == opStat || c.Op == opGetXattr {
		c.Value = 0
	}
	w.do(c, c.onAttributes)
}

func (c *call) onAttributes(d Directory) error {
	if c.Value == 0 {
		err := c.readAttributes(d)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil // as good as a new file
		}
		c.Void = err != nil
		return err
	}
	if _, _, err := d.Stat(c.Object); err != nil {
		f, err := d.Open(c.Object, unix.O_RDONLY|unix.O_CREAT)
		if err != nil {
			return err
		}
		if err := f.Close(); err != nil {
			return err
		}
	}
	switch c.Void = false; c.Op {
	case opChmod:
		return d.Chmod(c.Object, uint32(modeOf(c.Value)))
	case opTouch:
		return d.SetTimes(c.Object, time.Unix(c.Value, 0))
	}
	return d.SetXattr(c.Object, xattrName, strconv.AppendInt(nil, c.Value, 10))
}

func (c *call) readAttributes(d Directory) error {
	if c.Op == opGetXattr {
		value, err := d.GetXattr(c.Object, xattrName)
		if err == nil && len(value) > 0 {
			c.Got, err = strconv.ParseInt(string(value), 10, 64)
		}
		return err
	}
	mode, mtime, err := d.Stat(c.Object)
	if err == nil && mode&ownerMayRun != 0 {
		c.Name = int(mode & 0o777)
	}
	if err == nil && mtime.Unix() <= lastValue {
		c.Got = mtime.Unix()
	}
	return err
}

func (a *attributes) check(w *worker) {
	for object := range w.of(attributeOps...) {
		for _, op := range []string{opStat, opGetXattr} {
			c := &call{Op: op, Object: object}
			w.do(c, c.onAttributes)
		}
	}
	w.t.Check("linearizable-attributes", linearizable(attributesModel, w.of(attributeOps...), w.options.Dir))
}

// fileState is zero in what has never been set.
type fileState struct {
	mode         int
	mtime, xattr int64
}

var attributesModel = porcupine.Model{
	Init: func() any { return fileState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, c := state.(fileState), input.(*call)
		switch c.Op {
		case opChmod:
			s.mode = modeOf(c.Value)
		case opTouch:
			s.mtime = c.Value
		case opSetXattr:
			s.xattr = c.Value
		case opStat:
			return c.Name == s.mode && c.Got == s.mtime, s
		case opGetXattr:
			return c.Got == s.xattr, s
		}
		return true, s
	},
}
