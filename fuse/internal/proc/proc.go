// Package proc reads what FUSE does not say about a caller from /proc.
//
// Callers are thread ids. One that cannot be read, such as 0 for a caller in
// another pid namespace, is alive and in no group.
package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// signaled is the kernel's PF_SIGNALED: the thread is exiting from a signal.
const signaled = 0x400

// harmless are the signals whose default action does not end a process.
var harmless = []syscall.Signal{
	syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGURG, syscall.SIGWINCH,
	syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU,
}

func read(pid uint32, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

func field(status, name string) []string {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// Dying reports whether a signal is about to end the thread, or is ending it.
func Dying(pid uint32) bool {
	status := read(pid, "status")
	set := func(name string) uint64 {
		bits, _ := strconv.ParseUint(strings.Join(field(status, name), ""), 16, 64)
		return bits
	}
	fatal := (set("SigPnd") | set("ShdPnd")) &^ (set("SigBlk") | set("SigIgn") | set("SigCgt"))
	for _, s := range harmless {
		fatal &^= 1 << (s - 1)
	}
	if fatal != 0 {
		return true
	}
	const flagsField = 6
	return statField(pid, flagsField)&signaled != 0
}

// statField counts from the state, which follows the name. It is zero if it cannot be read.
func statField(pid uint32, i int) uint64 {
	stat := read(pid, "stat")
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= i {
		return 0
	}
	n, _ := strconv.ParseUint(fields[i], 10, 64)
	return n
}

// Groups returns the thread's supplementary groups.
func Groups(pid uint32) (groups []uint32) {
	for _, text := range field(read(pid, "status"), "Groups") {
		gid, _ := strconv.ParseUint(text, 10, 32) // the kernel writes numbers
		groups = append(groups, uint32(gid))
	}
	return groups
}

// Privileged reports whether the thread has a capability that lets it past a file's owner or mode.
func Privileged(pid uint32) bool {
	const chown, override, owner = 1 << unix.CAP_CHOWN, 1 << unix.CAP_DAC_OVERRIDE, 1 << unix.CAP_FOWNER
	effective, _ := strconv.ParseUint(strings.Join(field(read(pid, "status"), "CapEff"), ""), 16, 64)
	// Those that it has in a user namespace of its own count for nothing here.
	return effective&(chown|override|owner) != 0 && read(pid, "uid_map") == read(uint32(os.Getpid()), "uid_map")
}
