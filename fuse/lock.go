package fuse

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

var lockTypes = [...]uint32{vfs.Unlock: syscall.F_UNLCK, vfs.ReadLock: syscall.F_RDLCK, vfs.WriteLock: syscall.F_WRLCK}

func newLock(in *gofuse.LkIn) vfs.Lock {
	lock := vfs.Lock{Owner: in.Owner, PID: in.Lk.Pid, First: in.Lk.Start, Last: in.Lk.End, Flock: in.LkFlags&gofuse.LK_FLOCK != 0}
	for t, kernel := range lockTypes {
		if kernel == in.Lk.Typ {
			lock.Type = vfs.LockType(t)
		}
	}
	return lock
}

func (fs *filesystem) GetLk(cancel <-chan struct{}, in *gofuse.LkIn, out *gofuse.LkOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	held, err := fs.files.get(in.Fh).GetLock(r, newLock(in))
	out.Lk = gofuse.FileLock{Typ: lockTypes[held.Type], Start: held.First, End: min(held.Last, vfs.LastByte), Pid: held.PID}
	return r.status(err)
}

func (fs *filesystem) SetLk(cancel <-chan struct{}, in *gofuse.LkIn) gofuse.Status {
	r := fs.beginOnce(cancel, &in.InHeader)
	defer r.end()
	return r.status(fs.setLock(r, in))
}

func (fs *filesystem) setLock(ctx *request, in *gofuse.LkIn) error {
	f := fs.files.get(in.Fh)
	// An unlock that fails would leave the lock held, and the kernel reports lost stores to the next sync.
	if in.Lk.Typ == syscall.F_WRLCK {
		fs.copies.withOpen(ctx.inode, func(o *openInode) { o.writeLocked = true })
	} else {
		_ = fs.collectCallersStores(ctx)
	}
	lock, before := classify(ctx, f, newLock(in)), f.Attr().ForeignVersion
	if err := f.SetLock(ctx, lock); err != nil || lock.Type == vfs.Unlock {
		return err
	}
	attr := f.Attr()
	if attr.ForeignVersion != before && !lock.Local && classify(ctx, f, lock).Local { // it has just become such a database
		lock.Type = vfs.Unlock
		return cmp.Or(f.SetLock(ctx, lock), error(errs.Busy))
	}
	// The new holder must see what the last one wrote, and no older size that is still on its way.
	_ = fs.device.DropAttrs(attr.Inode) // it fails if the kernel has none
	return fs.revalidate(ctx, &attr, false)
}

// classify marks as local the lock that every user of a SQLite database in WAL mode holds.
// They share memory, which machines cannot, so another mount must find the database locked.
func classify(ctx context.Context, f *openFile, lock vfs.Lock) vfs.Lock {
	const sharedFirst, sharedSize, magic, walAt, wal = 0x40000002, 510, "SQLite format 3\x00", 18, 2
	if lock.Type == vfs.ReadLock && !lock.Flock && lock.First == sharedFirst && lock.Last == sharedFirst+sharedSize-1 {
		header := make([]byte, walAt+1)
		_, _ = f.Read(ctx, header, 0) // the NameNode also guards the file that they map
		lock.Local = bytes.HasPrefix(header, []byte(magic)) && header[walAt] == wal
	}
	return lock
}

// SetLkw yields to any signal while it waits, as it then holds nothing.
func (fs *filesystem) SetLkw(cancel <-chan struct{}, in *gofuse.LkIn) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	err := fs.setLock(r, in)
	if !errors.Is(err, errs.Busy) {
		return r.status(err)
	}
	waiting, stop := context.WithCancel(r)
	defer stop()
	go func() {
		select {
		case <-cancel:
			stop()
		case <-waiting.Done():
		}
	}()
	for errors.Is(err, errs.Busy) {
		f := fs.files.get(in.Fh)
		if err = f.AwaitLock(waiting, classify(waiting, f, newLock(in))); err != nil && waiting.Err() != nil {
			return gofuse.EINTR
		}
		if err == nil {
			err = fs.setLock(r, in)
		}
	}
	return r.status(err)
}
