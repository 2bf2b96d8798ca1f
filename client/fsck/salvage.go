package fsck

import (
	"context"
	"errors"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// LostAndFound is where Salvage puts what it saves.
const LostAndFound = "/lost+found"

// beyondHope refuses a file that may yet be whole.
func beyondHope(f *File) error {
	if f.Awaited {
		return errs.Unavailable.Errorf("its DataNodes have only just gone silent: bring them back")
	}
	return nil
}

// stillCorrupt tries a file's missing blocks again. Their DataNodes may have come back
// during a long check, or while the operator was being asked.
func (c *Checker) stillCorrupt(ctx context.Context, f *File) error {
	k, now := &check{Checker: c, seen: map[uint64]verdict{}}, &File{Attr: f.Attr}
	for _, id := range f.Missing {
		k.seen[id] = suspect
	}
	if err := k.survey(ctx); err != nil {
		return err
	}
	if err := k.probe(ctx, now); err != nil {
		return err
	}
	if len(now.Missing) < len(f.Missing) {
		return errs.Stale.Errorf("bytes that were missing can be read again, or have been replaced: run fsck again")
	}
	return beyondHope(now)
}

// Delete removes the name of a file that Check found corrupt, if it still is.
func (c *Checker) Delete(ctx context.Context, client *vfs.Client, f *File) error {
	if err := beyondHope(f); err != nil {
		return err
	}
	if err := c.stillCorrupt(ctx, f); err != nil {
		return err
	}
	var dir vfs.Inode
	attr, name := vfs.Attr{Inode: vfs.Root}, ""
	for name = range strings.SplitSeq(f.Path[1:], "/") {
		var err error
		dir = attr.Inode
		if attr, err = client.Lookup(ctx, dir, name); err != nil {
			return err
		}
	}
	if uint64(attr.Inode) != f.Attr.Inode || attr.ContentVersion != f.Attr.ContentVersion {
		return errs.Stale.Errorf("it has changed since it was checked: run fsck again")
	}
	return client.Remove(ctx, dir, name, false)
}

// Salvage copies each readable run of a corrupt file to a file of its own, named
// for its offset, so that no lost byte reads as a zero. It returns the directory
// that holds them and the bytes saved, and leaves the original alone.
func (c *Checker) Salvage(ctx context.Context, client *vfs.Client, f *File) (dir string, saved int64, err error) {
	if err := beyondHope(f); err != nil {
		return "", 0, err
	}
	s := &salvage{check: &check{Checker: c}, client: client, file: f}
	if err := s.survey(ctx); err != nil {
		return "", 0, err
	}
	if dir, err = s.makeDir(ctx); err != nil {
		return "", 0, err
	}
	buffer := make([]byte, readSize)
	err = c.extents(ctx, f.Attr.Inode, func(e *wire.Extent, b *wire.Block) error {
		if b == nil {
			return s.save(ctx, e.Inline, e.Offset)
		}
		b = s.reachable(b)
		for at := e.Offset; at < e.End(); at += readSize {
			if err := s.copy(ctx, e.Slice(at, at+readSize), b, buffer); err != nil {
				return err
			}
		}
		return nil
	})
	return dir, s.saved, errors.Join(err, s.endRun(ctx))
}

type salvage struct {
	*check
	client *vfs.Client
	file   *File
	dir    vfs.Inode
	saved  int64
	// run is the file being written, whose first byte was at start.
	run   *vfs.Handle
	start int64
}

// makeDir never reuses the last directory, which may hold an earlier salvage.
func (s *salvage) makeDir(ctx context.Context) (string, error) {
	node := vfs.Node{Mode: syscall.S_IFDIR | 0o700, UID: uint32(syscall.Getuid()), GID: uint32(syscall.Getgid())}
	parents, base := path.Split(LostAndFound + s.file.Path)
	s.dir = vfs.Root
	for name := range strings.SplitSeq(strings.Trim(parents, "/"), "/") {
		attr, err := s.client.Make(ctx, s.dir, name, node)
		if errors.Is(err, errs.Exists) {
			attr, err = s.client.Lookup(ctx, s.dir, name)
		}
		if err != nil {
			return "", err
		}
		s.dir = attr.Inode
	}
	for n, name := 1, base; ; n++ {
		attr, err := s.client.Make(ctx, s.dir, name, node)
		if !errors.Is(err, errs.Exists) {
			s.dir = attr.Inode
			return parents + name, err
		}
		suffix := "." + strconv.Itoa(n)
		name = base[:min(len(base), wire.MaxName-len(suffix))] + suffix
	}
}

// copy halves a range that cannot be read, down to the unit of a checksum.
func (s *salvage) copy(ctx context.Context, e *wire.Extent, b *wire.Block, buffer []byte) error {
	err := s.blocks.Read(ctx, b, e.BlockOffset, buffer[:e.Length])
	first, last := e.BlockOffset/ids.ChunkSize, (e.BlockOffset+e.Length-1)/ids.ChunkSize
	switch {
	case err == nil:
		return s.save(ctx, buffer[:e.Length], e.Offset)
	case !errors.Is(err, errs.Corrupt):
		return err
	case first == last || len(b.Shards) == 0:
		return s.endRun(ctx)
	}
	middle := e.Offset - e.BlockOffset + (first+last+1)/2*ids.ChunkSize
	if err := s.copy(ctx, e.Slice(e.Offset, middle), b, buffer); err != nil {
		return err
	}
	return s.copy(ctx, e.Slice(middle, e.End()), b, buffer)
}

func (s *salvage) save(ctx context.Context, p []byte, offset int64) (err error) {
	if s.run == nil {
		node := vfs.Node{Mode: syscall.S_IFREG | s.file.Attr.Mode&0o666, UID: s.file.Attr.Uid, GID: s.file.Attr.Gid}
		if s.run, err = s.client.Create(ctx, s.dir, strconv.FormatInt(offset, 10), node, true); err != nil {
			return err
		}
		s.start = offset
	}
	s.saved += int64(len(p))
	return s.run.Write(ctx, p, offset-s.start)
}

func (s *salvage) endRun(ctx context.Context) error {
	if s.run == nil {
		return nil
	}
	err := s.run.Sync(ctx)
	s.run.Release()
	s.run = nil
	return err
}
