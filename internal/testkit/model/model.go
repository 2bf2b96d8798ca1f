// Package model checks mounts against a local directory. The same random calls, by
// several users and with descriptors held open, must give the same results on both.
//
// Each call runs on the mount that the caller names, and nothing waits between calls.
// Only changes of content are synced before another mount is used. Without root, one user
// makes all calls. A Model is not safe for concurrent use.
package model

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

// Model is a local directory, and one directory as several mounts have it.
type Model struct {
	local, mounted *subject
	history        []string
	// Steps counts the calls so far, and Succeeded those that gave no error.
	Steps, Succeeded int
}

// New takes empty directories. Close the Model.
func New(seed uint64, local string, mounts ...string) (m *Model, err error) {
	m = &Model{local: newSubject(seed, slices.Repeat([]string{local}, len(mounts))), mounted: newSubject(seed, mounts)}
	if err := errors.Join(m.local.enter(), m.mounted.enter()); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Step makes one call on a mount, and describes any difference.
func (m *Model) Step(mount int) error {
	if err := m.turnTo(mount); err != nil {
		return err
	}
	want, got := m.local.step(), m.mounted.step()
	m.history = append(m.history, want)
	if m.Steps++; strings.HasSuffix(want, "<nil>") {
		m.Succeeded++
	}
	if got != want {
		return m.differs("but on the mount:\n" + got)
	}
	return nil
}

func (m *Model) differs(how string) error {
	return fmt.Errorf("after %d calls:\n%s\n%s", m.Steps, strings.Join(m.history[max(m.Steps-40, 0):], "\n"), how)
}

// turnTo finishes the writes on the mount that is left.
func (m *Model) turnTo(mount int) error {
	s := m.mounted
	if mount == s.on {
		return nil
	}
	for i, d := range s.files[s.on] {
		if s.files[s.on][i].dirty = false; d.dirty {
			if err := unix.Fsync(d.fd); err != nil {
				return m.differs(fmt.Sprintf("but then fsync of descriptor %d on mount %d gave: %v", i, s.on, err))
			}
		}
	}
	m.local.on, s.on = mount, mount
	return nil
}

// CompareTrees describes how all that a mount shows differs from the local directory.
func (m *Model) CompareTrees(mount int) error {
	if err := m.turnTo(mount); err != nil {
		return err
	}
	want, localErr := describeTree(m.local.dirs[mount])
	got, err := describeTree(m.mounted.dirs[mount])
	if err = errors.Join(localErr, err); err != nil {
		return m.differs(fmt.Sprintf("but reading the tree on mount %d gave: %v", mount, err))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		return m.differs(fmt.Sprintf("but the tree on mount %d differs (-want +got):\n%s", mount, diff))
	}
	return nil
}

// CompareOpenFiles describes how a mount's open files differ in their attributes.
func (m *Model) CompareOpenFiles(mount int) error {
	if err := m.turnTo(mount); err != nil {
		return err
	}
	if want, got := m.local.describeOpenFiles(), m.mounted.describeOpenFiles(); got != want {
		return m.differs(fmt.Sprintf("but the open files of mount %d are\n%sand not\n%s", mount, got, want))
	}
	return nil
}

func (s *subject) describeOpenFiles() (lines string) {
	for _, d := range s.files[s.on] {
		var stat unix.Stat_t
		err := unix.Fstat(d.fd, &stat)
		lines += fmt.Sprintln(describe(&stat), err)
	}
	return lines
}

// Close closes every descriptor. Trees may still be compared.
func (m *Model) Close() error { return errors.Join(m.local.close(), m.mounted.close()) }

// subject is a directory under test. Its choices depend only on its seed, and
// are noted as they are made.
type subject struct {
	// dirs, roots and files have an item for each mount, and on is the one in use.
	dirs  []string
	roots []int
	files [][3]descriptor
	on    int
	dice  *rand.Rand
	notes []any
}

type descriptor struct {
	fd    int
	inode uint64
	dirty bool
}

var noFiles = [3]descriptor{{fd: -1}, {fd: -1}, {fd: -1}}

func newSubject(seed uint64, dirs []string) *subject {
	return &subject{dirs: dirs, files: slices.Repeat([][3]descriptor{noFiles}, len(dirs)), dice: rand.New(rand.NewPCG(seed, 1))}
}

func (s *subject) enter() error {
	for _, dir := range s.dirs {
		root, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: dir, Err: err}
		}
		s.roots = append(s.roots, root)
	}
	return os.Chmod(s.dirs[0], 0o777)
}

func (s *subject) root() int { return s.roots[s.on] }

func (s *subject) close() (err error) {
	open := s.roots
	for i, files := range s.files {
		for _, d := range files {
			open = append(open, d.fd)
		}
		s.files[i] = noFiles
	}
	for _, fd := range open {
		if fd >= 0 {
			err = errors.Join(err, os.NewSyscallError("close", unix.Close(fd)))
		}
	}
	s.roots = nil
	return err
}

// step makes one call, and describes it and its results.
func (s *subject) step() string {
	op := operations[s.dice.IntN(len(operations))]
	for s.dice.IntN(8) >= op.weight {
		op = operations[s.dice.IntN(len(operations))]
	}
	if slices.Contains(s.files[s.on][:], noFiles[0]) && s.dice.IntN(4) == 0 {
		op = operations[0] // an open, as most calls on an empty slot prove nothing
	}
	s.notes = []any{"mount", s.on, op.name, "by"}
	var err error
	if user := pick(s, 0, 0, 0, alice, bob); user != 0 && os.Geteuid() == 0 {
		err = As(user, user, func() error { return op.run(s) })
	} else {
		err = op.run(s)
	}
	return strings.TrimSpace(fmt.Sprintln(append(s.notes, err)...))
}
