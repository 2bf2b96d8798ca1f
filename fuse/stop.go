package fuse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/steadfs/steadfs/client/vfs"
)

const (
	// noticesAtOnce each hold a thread of the courier.
	noticesAtOnce = 16
	// maxNamed bounds an error's text. The log has every file.
	maxNamed = 10
)

var errMapping = errors.New("if it was mapped, the stores to it were not collected in time")

// Stop ends the mount, in use or already unmounted, and closes its client. It
// refuses further writes, and until ctx ends tries to commit those that it has
// accepted. The error names the files for which it could not. The process must
// then exit, which is what cuts off the files that are still open.
//
// In case the process is killed meanwhile, atRisk is told what that would
// lose: at the start, and once more when the outcome is known.
func (s *Server) Stop(ctx context.Context, atRisk func(error)) error {
	g := s.gate
	var names map[uint64]string
	if g.hasWriters() {
		g.log.Warn("stopping with files open for writing: committing what was written, and refusing more")
		names = g.mount.OpenFiles() // before errors make their programs exit
	}
	mapped := g.drain()
	if !s.exists() {
		clear(mapped) // the kernel need not release handles before it ends
	}
	ended, end := context.WithCancel(ctx)
	end()
	atRisk(lossError(withMapped(g.client.CommitAll(ended), mapped), names))

	uncollected := s.collect(ctx, mapped)
	g.stage.Store(sealed)
	lost := g.refusedPages()
	maps.Copy(lost, g.client.CommitAll(ctx))
	for inode, why := range withMapped(lost, uncollected) {
		g.log.Error("writes may be lost", "path", names[uint64(inode)], "inode", inode, "error", why)
	}
	failure := lossError(lost, names)
	atRisk(failure)

	// Only now, or programs would write to the directory below without an error.
	detached := g.mount.Detach(s.exists)
	_ = g.client.Shutdown(ended) // what is still buffered is in failure, or was refused
	g.device.StopCourier()
	return errors.Join(failure, detached)
}

// exists reports whether the kernel still has the filesystem, attached or not.
// A notice about its root succeeds for just so long.
func (s *Server) exists() bool { return s.gate.device.DropAttrs(s.gate.top.Inode) == nil }

func (g *gate) hasWriters() bool {
	g.files.mu.Lock()
	defer g.files.mu.Unlock()
	for _, f := range g.files.open {
		if f.writable {
			return true
		}
	}
	return false
}

// collect has the kernel write back and drop the files' pages, and returns the
// files that it has not finished when ctx ends.
func (s *Server) collect(ctx context.Context, mapped map[vfs.Inode]bool) (left map[vfs.Inode]bool) {
	var mu sync.Mutex
	var notices errgroup.Group
	notices.SetLimit(noticesAtOnce)
	left = maps.Clone(mapped)
	for inode := range mapped {
		notices.Go(func() error {
			if err := s.gate.device.DropPages(ctx, inode, 0); err == nil || errors.Is(err, syscall.ENOENT) {
				mu.Lock()
				defer mu.Unlock()
				delete(left, inode)
			}
			return nil
		})
	}
	_ = notices.Wait() // none fails
	return left
}

// withMapped adds to lost the files whose pages the kernel may still have.
func withMapped(lost map[vfs.Inode]error, mapped map[vfs.Inode]bool) map[vfs.Inode]error {
	for inode := range mapped {
		if lost[inode] == nil {
			lost[inode] = errMapping
		}
	}
	return lost
}

func lossError(lost map[vfs.Inode]error, names map[uint64]string) error {
	if len(lost) == 0 {
		return nil
	}
	var list strings.Builder
	for _, inode := range slices.Sorted(maps.Keys(lost))[:min(len(lost), maxNamed)] {
		list.WriteString("\n  ")
		if name := names[uint64(inode)]; name != "" {
			fmt.Fprintf(&list, "%q, ", name)
		}
		fmt.Fprintf(&list, "inode %d: %v", inode, lost[inode])
	}
	if len(lost) > maxNamed {
		fmt.Fprintf(&list, "\n  and %d more, which the mount's log lists", len(lost)-maxNamed)
	}
	return fmt.Errorf("writes to these files could not be committed, and may be lost:%s\nAll that fsync or close returned for is safe. Write the rest again once 'steadfs status' shows no trouble", &list)
}
