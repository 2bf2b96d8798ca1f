package workload

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sys/unix"
)

// names fights over a few names in a directory. Each is a symbolic link to a
// number, so that a read tells which call made it.
type names struct{ series [2]rota }

const (
	nameCount = 4

	opCreate  = "create"
	opReplace = "replace"
	opMove    = "move"
	opRemove  = "remove"
	opLookup  = "lookup"
	// opList gets a bit for each name that exists.
	opList = "list"

	refusedExists  = "EEXIST"
	refusedMissing = "ENOENT"
)

var nameOps = []string{opCreate, opReplace, opMove, opRemove, opLookup, opList}

// use makes one call in a series of directories. A watcher only looks, so it answers from
// its caches, and carries on where a change would wait: at a deposed NameNode, for one.
func (n *names) use(w *worker, series int, watcher bool) {
	c := &call{Op: nameOps[w.dice.IntN(len(nameOps))], Name: w.dice.IntN(nameCount)}
	c.To = (c.Name + 1 + w.dice.IntN(nameCount-1)) % nameCount
	if c.Value, c.Object = n.series[series].next(fmt.Sprint("names", series)); watcher && c.Op != opList {
		c.Op = opLookup
	}
	if c.Op == opLookup || c.Op == opList {
		c.Value = 0
	}
	w.do(c, c.onNames)
}

func (c *call) onNames(d Directory) (err error) {
	value := strconv.FormatInt(c.Value, 10)
	name, spare := fmt.Sprintf("%s/%d", c.Object, c.Name), c.Object+"/new"+value
	if c.Op == opCreate || c.Op == opReplace {
		if err := d.Mkdir(c.Object); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if c.Op == opReplace {
		if err := d.Symlink(value, spare); err != nil {
			return err
		}
	}
	c.Void = false
	switch c.Op {
	case opCreate:
		err = d.Symlink(value, name)
	case opReplace:
		err = d.Rename(spare, name, true)
	case opMove:
		// A plain rename is skipped by the kernel if its two lookups, made at
		// different times, find the same file.
		err = d.Rename(name, fmt.Sprintf("%s/%d", c.Object, c.To), false)
	case opRemove:
		err = d.Unlink(name)
	case opLookup:
		if value, err = d.Readlink(name); err == nil {
			c.Got, err = strconv.ParseInt(value, 10, 64)
		}
	case opList:
		var listed []string
		if listed, err = d.List(c.Object); errors.Is(err, fs.ErrNotExist) {
			err = nil // nobody has made the directory yet
		}
		for _, name := range listed {
			if number, err := strconv.Atoi(name); err == nil {
				c.Got |= 1 << number
			}
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		c.Refusal = refusedExists
	case errors.Is(err, fs.ErrNotExist):
		c.Refusal = refusedMissing
	case errors.Is(err, unix.ESTALE):
		c.Void = true // the link went between the kernel's lookup and its call, twice running
	default:
		c.Void = err != nil && (c.Op == opLookup || c.Op == opList)
		return err
	}
	return nil
}

func (n *names) check(w *worker) {
	for object := range w.of(nameOps...) {
		for name := range nameCount {
			c := &call{Op: opLookup, Object: object, Name: name}
			w.do(c, c.onNames)
		}
	}
	w.t.Check("linearizable-names", linearizable(namesModel, w.of(nameOps...), w.options.Dir))
}

// directoryState is what each name leads to; zero if it does not exist.
type directoryState [nameCount]int64

func (s directoryState) listing() (bits int64) {
	for name, value := range s {
		if value != 0 {
			bits |= 1 << name
		}
	}
	return bits
}

var namesModel = porcupine.Model{
	Init: func() any { return directoryState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, c := state.(directoryState), input.(*call)
		if c.Op == opList {
			return c.Got == s.listing(), s
		}
		exists := c.Op == opCreate && s[c.Name] != 0 || c.Op == opMove && s[c.To] != 0
		missing := c.Op != opCreate && c.Op != opReplace && s[c.Name] == 0
		switch {
		case c.Refusal == refusedExists:
			return exists, s
		case c.Refusal == refusedMissing:
			return missing, s
		case exists || missing:
			return c.Error != "", s
		}
		switch c.Op {
		case opCreate, opReplace:
			s[c.Name] = c.Value
		case opMove:
			s[c.Name], s[c.To] = 0, s[c.Name]
		case opRemove:
			s[c.Name] = 0
		case opLookup:
			return c.Got == s[c.Name], s
		}
		return true, s
	},
}
