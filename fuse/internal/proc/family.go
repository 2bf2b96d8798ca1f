package proc

import (
	"fmt"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxLineage ends a walk that reused pids have made circular.
	maxLineage = 4096
	// tick is the unit of times in /proc.
	tick = 10 * time.Millisecond
)

func number(status, name string) uint32 {
	n, _ := strconv.ParseUint(strings.Join(field(status, name), ""), 10, 32)
	return uint32(n)
}

// ProcessOf returns the process that a thread belongs to; zero if it has ended.
func ProcessOf(thread uint32) uint32 { return number(read(thread, "status"), "Tgid") }

// Program returns the name that a thread's process was started under.
func Program(thread uint32) string {
	name, _, _ := strings.Cut(read(thread, "cmdline"), "\x00")
	return name
}

// Lineage returns a thread's process, then its parent, and so on.
func Lineage(thread uint32) (pids []uint32) {
	for thread != 0 && len(pids) < maxLineage {
		status := read(thread, "status")
		if pid := number(status, "Tgid"); pid != 0 {
			pids = append(pids, pid)
		}
		thread = number(status, "PPid")
	}
	return pids
}

// StartedBy reports whether a process was running at a time, which tells it from a
// later one with its number.
func StartedBy(pid uint32, t time.Time) bool {
	const startField = 19
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel that Go runs on has this clock
	return time.Duration(statField(pid, startField))*tick <= time.Duration(now.Nano())-time.Since(t)+tick
}

// HasOpen reports whether a process has a descriptor on a file. It sends no request
// to any filesystem.
func HasOpen(pid uint32, device, inode uint64) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	descriptors, _ := os.ReadDir(dir) // a process that cannot be read has none
	return slices.ContainsFunc(descriptors, func(d os.DirEntry) bool { return inodeOn(device, dir+d.Name()) == inode })
}

// WorkingDirs yields the working directories that processes have on a device. It sends no
// request to any filesystem.
func WorkingDirs(device uint64) iter.Seq2[uint32, uint64] {
	return func(yield func(pid uint32, inode uint64) bool) {
		entries, _ := os.ReadDir("/proc") // without it no process can be seen
		for _, e := range entries {
			pid, _ := strconv.ParseUint(e.Name(), 10, 32) // no process has the number 0
			if inode := WorkingDir(uint32(pid), device); inode != 0 && !yield(uint32(pid), inode) {
				return
			}
		}
	}
}

// WorkingDir returns a process's working directory if that is on a device, and otherwise zero.
func WorkingDir(pid uint32, device uint64) (inode uint64) {
	return inodeOn(device, fmt.Sprintf("/proc/%d/cwd", pid))
}

func inodeOn(device uint64, link string) uint64 {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) != nil || unix.Mkdev(stat.Dev_major, stat.Dev_minor) != device {
		return 0
	}
	return stat.Ino
}

// MayHaveMapped reports whether a thread has a shared mapping of a file that it can store to,
// or cannot be read.
func MayHaveMapped(thread uint32, device, inode uint64) bool {
	maps, file := read(thread, "maps"), fmt.Sprintf(" %02x:%02x %d ", unix.Major(device), unix.Minor(device), inode)
	for line := range strings.Lines(maps) {
		if _, access, _ := strings.Cut(line, " "); strings.Contains(access, file) && access[1] == 'w' && access[3] == 's' {
			return true
		}
	}
	return maps == ""
}
