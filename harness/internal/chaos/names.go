package chaos

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sys/unix"
)

// names fights over a few names in a directory. Each is a symbolic link to a
// number, so that a read tells which call made it.
type names struct{ rota }

const (
	nameCount = 4

	opCreate  = "create"
	opReplace = "replace"
	opMove    = "move"
	opRemove  = "remove"
	opLookup  = "lookup"

	refusedExists  = "EEXIST"
	refusedMissing = "ENOENT"
)

var nameOps = []string{opCreate, opReplace, opMove, opRemove, opLookup}

func (n *names) step(w *worker) {
	c := &call{Op: nameOps[w.dice.IntN(len(nameOps))], Name: w.dice.IntN(nameCount)}
	c.To = (c.Name + 1 + w.dice.IntN(nameCount-1)) % nameCount
	c.Value, c.Object = n.next("names")
	w.do(c, c.onNames)
}

func (c *call) onNames(d directory) error {
	dir, value := int(d), strconv.FormatInt(c.Value, 10)
	name, spare := fmt.Sprintf("%s/%d", c.Object, c.Name), c.Object+"/new"+value
	err := unix.Mkdirat(dir, c.Object, 0o755)
	if errors.Is(err, unix.EEXIST) {
		err = nil
	}
	if err == nil && c.Op == opReplace {
		err = unix.Symlinkat(value, dir, spare)
	}
	if err != nil {
		return err
	}
	c.Void = false
	switch c.Op {
	case opCreate:
		err = unix.Symlinkat(value, dir, name)
	case opReplace:
		err = unix.Renameat(dir, spare, dir, name)
	case opMove:
		// A plain rename is skipped by the kernel if its two lookups, made at
		// different times, find the same file.
		err = unix.Renameat2(dir, name, dir, fmt.Sprintf("%s/%d", c.Object, c.To), unix.RENAME_NOREPLACE)
	case opRemove:
		err = unix.Unlinkat(dir, name, 0)
	case opLookup:
		target, n := make([]byte, 32), 0
		if n, err = unix.Readlinkat(dir, name, target); err == nil {
			c.Got, err = strconv.ParseInt(string(target[:n]), 10, 64)
		}
	}
	switch {
	case errors.Is(err, unix.EEXIST):
		c.Refusal = refusedExists
	case errors.Is(err, unix.ENOENT):
		c.Refusal = refusedMissing
	case errors.Is(err, unix.ESTALE):
		c.Void = true // the link went between the kernel's lookup and its call, twice running
	default:
		c.Void = err != nil && c.Op == opLookup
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
	w.t.Check("linearizable-names", linearizable(namesModel, w.of(nameOps...), w.t.Dir))
}

// directoryState is what each name leads to; zero if it does not exist.
type directoryState [nameCount]int64

var namesModel = porcupine.Model{
	Init: func() any { return directoryState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, c := state.(directoryState), input.(*call)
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
