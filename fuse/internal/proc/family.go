package proc

import (
	"fmt"
	"os"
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
	for _, d := range descriptors {
		var stat unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, dir+d.Name(), unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
		if err == nil && stat.Ino == inode && unix.Mkdev(stat.Dev_major, stat.Dev_minor) == device {
			return true
		}
	}
	return false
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
