package mountpoint

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// OpenFiles names, by inode number, the files of m that processes have open or
// mapped. It asks only the kernel, so it works in an outage, and returns what it
// has found within half a second: reading a process's mappings can wait for it.
func (m Mount) OpenFiles() map[uint64]string {
	var mu sync.Mutex
	names := map[uint64]string{}
	found := func(inode uint64, path string) {
		mu.Lock()
		defer mu.Unlock()
		names[inode] = path
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		m.findOpen(found)
		m.findMapped(found)
	}()
	select {
	case <-done:
	case <-time.After(patience / 2):
	}
	mu.Lock()
	defer mu.Unlock()
	return maps.Clone(names)
}

func (m Mount) findOpen(found func(uint64, string)) {
	links, _ := filepath.Glob("/proc/[0-9]*/fd/*") // the pattern is sound
	for _, link := range links {
		path, _ := os.Readlink(link) // one that has gone is no path
		var stat unix.Statx_t
		if filepath.IsAbs(path) && unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) == nil &&
			unix.Mkdev(stat.Dev_major, stat.Dev_minor) == m.device {
			found(stat.Ino, path)
		}
	}
}

func (m Mount) findMapped(found func(uint64, string)) {
	device := fmt.Sprintf("%02x:%02x", unix.Major(m.device), unix.Minor(m.device))
	lists, _ := filepath.Glob("/proc/[0-9]*/maps") // the pattern is sound
	for _, list := range lists {
		text, _ := os.ReadFile(list) // one that has gone maps nothing
		for line := range strings.Lines(string(text)) {
			// Addresses, permissions, offset, device, inode and path.
			if f := strings.SplitN(line, " ", 6); len(f) == 6 && f[3] == device {
				inode, _ := strconv.ParseUint(f[4], 10, 64) // no file has the number 0
				found(inode, strings.TrimSpace(f[5]))
			}
		}
	}
}
