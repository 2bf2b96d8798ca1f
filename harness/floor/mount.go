package main

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/internal/base/seat"
)

// committing adds the commits to a filesystem. A new file costs one, when it is closed.
type committing struct {
	fuse.RawFileSystem

	mu     sync.Mutex
	leader net.Conn
	record [maxRecord]byte
	// written has the bytes that each inode has taken since its last commit.
	written map[uint64]int
}

func withMount(dir string, leader net.Conn, use func() error) (err error) {
	memory, err := os.MkdirTemp("/dev/shm", "floor-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(memory)) }()
	root, err := fs.NewLoopbackRoot(memory)
	if err = errors.Join(err, os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	options := &fs.Options{AttrTimeout: new(time.Second), EntryTimeout: new(time.Second), NegativeTimeout: new(time.Second)}
	options.DirectMountStrict, options.DisableXAttrs, options.DisabledCapabilities = true, true, fuse.CAP_PASSTHROUGH
	options.Options = []string{"default_permissions"}
	server, err := fuse.NewServer(&committing{RawFileSystem: fs.NewNodeFS(root, options), leader: leader, written: map[uint64]int{}}, dir, &options.MountOptions)
	if err != nil {
		return err
	}
	go server.Serve()
	go seat.Run(context.Background())
	if err = server.WaitMount(); err == nil {
		err = use()
	}
	return errors.Join(err, server.Unmount())
}

func (c *committing) commit(status fuse.Status, bytes int) fuse.Status {
	if !status.Ok() {
		return status
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	seat.Calls.Count()
	size := min((bytes/sector+1)*sector, maxRecord)
	binary.BigEndian.PutUint32(c.record[:], uint32(size))
	return fuse.ToStatus(commit(c.record[:size], c.leader))
}

func (c *committing) wrote(inode uint64, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written[inode] += bytes
}

func (c *committing) commitWritten(inode uint64) fuse.Status {
	c.mu.Lock()
	bytes, dirty := c.written[inode]
	delete(c.written, inode)
	if c.mu.Unlock(); !dirty {
		return fuse.OK
	}
	return c.commit(fuse.OK, bytes)
}

func (c *committing) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := c.RawFileSystem.Create(cancel, in, name, out)
	c.wrote(out.NodeId, 0)
	return status
}

func (c *committing) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	c.wrote(in.NodeId, int(in.Size))
	return c.RawFileSystem.Writev(cancel, in, data)
}

func (c *committing) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return c.commitWritten(in.NodeId)
}

func (c *committing) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return c.commitWritten(in.NodeId)
}

func (c *committing) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return c.commit(c.RawFileSystem.Mkdir(cancel, in, name, out), 0)
}

func (c *committing) Link(cancel <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return c.commit(c.RawFileSystem.Link(cancel, in, name, out), 0)
}

func (c *committing) Rename(cancel <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	return c.commit(c.RawFileSystem.Rename(cancel, in, from, to), 0)
}

func (c *committing) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return c.commit(c.RawFileSystem.Unlink(cancel, in, name), 0)
}

func (c *committing) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return c.commit(c.RawFileSystem.Rmdir(cancel, in, name), 0)
}
