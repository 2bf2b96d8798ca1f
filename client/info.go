package client

import (
	"io/fs"
	"path"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
)

var (
	fileTypes = map[uint32]fs.FileMode{
		syscall.S_IFDIR: fs.ModeDir, syscall.S_IFLNK: fs.ModeSymlink, syscall.S_IFIFO: fs.ModeNamedPipe,
		syscall.S_IFSOCK: fs.ModeSocket, syscall.S_IFBLK: fs.ModeDevice, syscall.S_IFCHR: fs.ModeDevice | fs.ModeCharDevice,
	}
	specialBits = []struct {
		unix uint32
		mode fs.FileMode
	}{{syscall.S_ISUID, fs.ModeSetuid}, {syscall.S_ISGID, fs.ModeSetgid}, {syscall.S_ISVTX, fs.ModeSticky}}
)

func unixMode(mode fs.FileMode) uint32 {
	perm := uint32(mode.Perm())
	for _, bit := range specialBits {
		if mode&bit.mode != 0 {
			perm |= bit.unix
		}
	}
	return perm
}

type fileInfo struct {
	name string
	attr vfs.Attr
}

// describe returns nil if fetching attr failed.
func describe(name string, attr vfs.Attr, err error) fs.FileInfo {
	if err != nil {
		return nil
	}
	return &fileInfo{path.Base(name), attr}
}

func dirEntry(e vfs.Entry) fs.DirEntry { return fs.FileInfoToDirEntry(&fileInfo{e.Name, e.Attr}) }

func (i *fileInfo) Name() string       { return i.name }
func (i *fileInfo) Size() int64        { return i.attr.Size }
func (i *fileInfo) ModTime() time.Time { return i.attr.Mtime }
func (i *fileInfo) IsDir() bool        { return tree.IsDir(i.attr) }
func (i *fileInfo) String() string     { return fs.FormatFileInfo(i) }

func (i *fileInfo) Mode() fs.FileMode {
	mode := fileTypes[i.attr.Mode&syscall.S_IFMT] | fs.FileMode(i.attr.Mode).Perm()
	for _, bit := range specialBits {
		if i.attr.Mode&bit.unix != 0 {
			mode |= bit.mode
		}
	}
	return mode
}

func (i *fileInfo) Sys() any {
	a := &i.attr
	s := &syscall.Stat_t{Ino: uint64(a.Inode), Mode: a.Mode, Uid: a.UID, Gid: a.GID, Size: a.Size, Blocks: (a.Allocated + 511) / 512}
	set(&s.Nlink, int64(a.Links))
	set(&s.Rdev, int64(a.Rdev))
	for stamp, t := range map[*syscall.Timespec]time.Time{&s.Atim: a.Atime, &s.Mtim: a.Mtime, &s.Ctim: a.Ctime} {
		set(&stamp.Sec, t.Unix())
		set(&stamp.Nsec, int64(t.Nanosecond()))
	}
	return s
}

// set is for fields whose width depends on the architecture.
func set[T int32 | int64 | uint32 | uint64](field *T, n int64) { *field = T(n) }
