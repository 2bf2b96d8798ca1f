// Package memdisk is an in-memory disk.FS that can fail, stall, fill up and
// lose power.
//
// After a crash each directory holds its synced names plus a prefix of its
// later changes, and each sector of a file holds its synced or its latest bytes.
package memdisk

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/disk"
)

const sectorSize = 512

// Disk is one machine's disk between two power cuts.
type Disk struct {
	mu       sync.Mutex
	root     *node
	capacity int64
	used     int64
	crashed  bool
	hook     Hook
}

// Hook runs before every operation, named as its method is, and may block or
// fail it.
type Hook func(op, path string) error

type node struct {
	data, syncedData   []byte
	dirtyFrom, dirtyTo int // bounds what differs between the two
	// reserved is the size that Reserve gave, which takes no memory.
	reserved int64

	names, syncedNames map[string]*node // nil for a file
	changes            []map[string]*node
	locked             bool
}

func newDir() *node { return &node{names: map[string]*node{}, syncedNames: map[string]*node{}} }

// New returns an empty disk of 1 TiB.
func New() *Disk { return &Disk{root: newDir(), capacity: 1 << 40} }

// SetHook replaces the hook; nil removes it.
func (d *Disk) SetHook(h Hook) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = h
}

// SetCapacity makes writes that would pass so many bytes fail with ENOSPC.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes
}

// Crash cuts the power: every later operation on d fails, and the result is
// the disk after the reboot. A nil luck keeps nothing that was not synced.
func (d *Disk) Crash(luck *rand.Rand) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.crashed = true
	after := &Disk{capacity: d.capacity}
	after.root = after.survivor(d.root, luck)
	return after
}

func (d *Disk) survivor(n *node, luck *rand.Rand) *node {
	if n.names == nil {
		data := slices.Clone(n.syncedData)
		if luck != nil {
			if luck.IntN(2) == 0 {
				data = resize(data, len(n.data))
			}
			end := min(n.dirtyTo, len(data), len(n.data))
			for at := n.dirtyFrom / sectorSize * sectorSize; at < end; at += sectorSize {
				if luck.IntN(2) == 0 {
					copy(data[at:], n.data[at:min(at+sectorSize, len(n.data))])
				}
			}
		}
		d.used += int64(len(data)) + n.reserved
		return &node{data: data, syncedData: slices.Clone(data), reserved: n.reserved}
	}
	names := maps.Clone(n.syncedNames)
	if luck != nil {
		for _, change := range n.changes[:luck.IntN(len(n.changes)+1)] {
			apply(names, change)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		names[name] = d.survivor(names[name], luck)
	}
	return &node{names: names, syncedNames: maps.Clone(names)}
}

func apply(names, change map[string]*node) {
	for name, n := range change {
		if names[name] = n; n == nil {
			delete(names, name)
		}
	}
}

func (n *node) change(change map[string]*node) {
	apply(n.names, change)
	n.changes = append(n.changes, change)
}

// do runs one operation under the hook and the mutex.
func (d *Disk) do(op, path string, run func() error) error {
	d.mu.Lock()
	hook := d.hook
	d.mu.Unlock()
	var err error
	if hook != nil {
		err = hook(op, path)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.crashed {
		err = syscall.EIO
	}
	if err == nil {
		err = run()
	}
	if err != nil {
		return &os.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}

// on runs an operation on an existing node.
func (d *Disk) on(op, path string, run func(*node) error) error {
	return d.do(op, path, func() error {
		if n := d.find(path); n != nil {
			return run(n)
		}
		return syscall.ENOENT
	})
}

func (d *Disk) find(path string) *node {
	n := d.root
	for name := range strings.SplitSeq(filepath.Clean(path), "/") {
		if n != nil && name != "" && name != "." {
			n = n.names[name]
		}
	}
	return n
}

func (d *Disk) add(op, path string, n *node) error {
	return d.do(op, path, func() error {
		parent := d.find(filepath.Dir(path))
		if parent == nil || parent.names == nil {
			return syscall.ENOENT
		}
		if d.find(path) != nil {
			return syscall.EEXIST
		}
		parent.change(map[string]*node{filepath.Base(path): n})
		return nil
	})
}

// Create implements disk.FS.
func (d *Disk) Create(path string) (disk.File, error) {
	n := &node{}
	if err := d.add("Create", path, n); err != nil {
		return nil, err
	}
	return &file{disk: d, node: n, path: path}, nil
}

// Mkdir implements disk.FS.
func (d *Disk) Mkdir(path string) error { return d.add("Mkdir", path, newDir()) }

// MakePrivate implements disk.FS. The disk has only one user.
func (*Disk) MakePrivate(string) error { return nil }

// Open implements disk.FS.
func (d *Disk) Open(path string) (f disk.File, err error) {
	err = d.on("Open", path, func(n *node) error {
		if n.names != nil {
			return syscall.EISDIR
		}
		f = &file{disk: d, node: n, path: path}
		return nil
	})
	return f, err
}

// Rename implements disk.FS. It is atomic across a crash only within a directory.
func (d *Disk) Rename(from, to string) error {
	return d.on("Rename", from, func(n *node) error {
		source, target := d.find(filepath.Dir(from)), d.find(filepath.Dir(to))
		if target == nil {
			return syscall.ENOENT
		}
		if old := d.find(to); old != nil && old != n {
			if old.names != nil {
				return syscall.EEXIST // as os.Rename, which replaces no directory
			}
			d.used -= int64(len(old.data)) + old.reserved
		}
		change := map[string]*node{filepath.Base(from): nil}
		if source != target {
			source.change(change)
			change = map[string]*node{}
		}
		change[filepath.Base(to)] = n
		target.change(change)
		return nil
	})
}

// Link implements disk.FS. The file takes space under each name, and a crash
// makes two files of it.
func (d *Disk) Link(from, to string) error {
	var file *node
	err := d.on("Link", from, func(n *node) error { file = n; return nil })
	if err == nil {
		err = d.add("Link", to, file)
	}
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.used += int64(len(file.data))
	}
	return err
}

// Remove implements disk.FS.
func (d *Disk) Remove(path string) error {
	return d.on("Remove", path, func(n *node) error {
		if len(n.names) > 0 {
			return syscall.ENOTEMPTY
		}
		d.used -= int64(len(n.data)) + n.reserved
		d.find(filepath.Dir(path)).change(map[string]*node{filepath.Base(path): nil})
		return nil
	})
}

// List implements disk.FS.
func (d *Disk) List(dir string) (names []string, err error) {
	err = d.on("List", dir, func(n *node) error {
		if n.names == nil {
			return syscall.ENOTDIR
		}
		names = slices.Sorted(maps.Keys(n.names))
		return nil
	})
	return names, err
}

// SyncDir implements disk.FS.
func (d *Disk) SyncDir(dir string) error {
	return d.on("SyncDir", dir, func(n *node) error {
		n.syncedNames, n.changes = maps.Clone(n.names), nil
		return nil
	})
}

// Space implements disk.FS.
func (d *Disk) Space(dir string) (total, free int64, err error) {
	err = d.on("Space", dir, func(*node) error {
		total, free = d.capacity, max(d.capacity-d.used, 0)
		return nil
	})
	return total, free, err
}

// Reserve implements disk.FS.
func (d *Disk) Reserve(path string, size int64) error {
	if err := d.add("Reserve", path, &node{}); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return d.on("Reserve", path, func(n *node) error {
		growth := size - n.reserved
		if growth > 0 && d.used+growth > d.capacity {
			return syscall.ENOSPC
		}
		d.used, n.reserved = d.used+growth, size
		return nil
	})
}

// Reserved implements disk.FS.
func (d *Disk) Reserved(path string) (size int64, err error) {
	err = d.on("Reserved", path, func(n *node) error { size = n.reserved; return nil })
	return size, err
}

// Volume implements disk.FS.
func (d *Disk) Volume(dir string) (string, error) {
	return fmt.Sprintf("%p", d), d.on("Volume", dir, func(*node) error { return nil })
}

// Lock implements disk.FS.
func (d *Disk) Lock(dir string) (held io.Closer, err error) {
	err = d.on("Lock", dir, func(n *node) error {
		if n.locked {
			return disk.ErrLocked
		}
		n.locked, held = true, lock{d, n}
		return nil
	})
	return held, err
}

type lock struct {
	disk *Disk
	dir  *node
}

func (l lock) Close() error {
	l.disk.mu.Lock()
	defer l.disk.mu.Unlock()
	l.dir.locked = false
	return nil
}
