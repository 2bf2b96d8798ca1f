package workload

import (
	"errors"
	"fmt"
	"slices"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sys/unix"
)

// appends adds records to a shared file with O_APPEND and no lock.
type appends struct{ rota }

const (
	opAppend = "append"
	// recordSize makes records straddle pages.
	recordSize = 700
)

func (a *appends) step(w *worker) {
	c := &call{Op: opAppend, Bytes: recordSize}
	c.Value, c.Object = a.next("log")
	w.do(c, func(d Directory) error {
		f, err := d.Open(c.Object, unix.O_WRONLY|unix.O_APPEND|unix.O_CREAT)
		if err != nil {
			return err
		}
		c.Void = false
		_, err = f.Write(stamp(c.Value, recordSize))
		return errors.Join(err, f.Close())
	})
}

func (a *appends) check(w *worker) {
	const checker = "linearizable-appends"
	logs := w.of(opAppend)
	for object, calls := range logs {
		content, err := w.read(object)
		if err == nil {
			logs[object], err = place(calls, content)
		}
		if err != nil {
			w.t.Check(checker, fmt.Errorf("%s: %w", object, err))
			return
		}
	}
	w.t.Check(checker, linearizable(appendModel, logs, w.options.Dir))
}

// place returns the calls whose records are in a log, with Got saying where.
func place(calls []*call, content []byte) (placed []*call, err error) {
	waiting := map[int64]call{}
	for _, c := range calls {
		waiting[c.Value] = *c
	}
	for record := range slices.Chunk(content, recordSize) {
		value := unstamp(record, recordSize)
		c, found := waiting[value]
		if value == garbled {
			return nil, fmt.Errorf("record %d is not one that was written", len(placed))
		} else if !found {
			return nil, fmt.Errorf("record %d, of value %d, is there twice or was never appended", len(placed), value)
		}
		delete(waiting, value)
		c.Got = int64(len(placed))
		placed = append(placed, &c)
	}
	for _, c := range waiting {
		if c.Error == "" {
			return nil, fmt.Errorf("the append of %d on %s was acknowledged at %s, and is lost", c.Value, c.Mount, c.End)
		}
	}
	return placed, nil
}

var appendModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(records, input, _ any) (bool, any) { return input.(*call).Got == records, records.(int64) + 1 },
}
