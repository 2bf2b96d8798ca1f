package fuse

import (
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

func (fs *filesystem) setLock(ctx context.Context, in *gofuse.LkIn) error {
	f, lock := fs.files.get(in.Fh), newLock(in)
	if err := f.SetLock(ctx, lock); err != nil || lock.Type == vfs.Unlock {
		return err
	}
	// The new holder must see what the last one wrote.
	attr := f.Attr()
	if fs.cached.revalidate(&attr) {
		return nil
	}
	if err := fs.cached.dropPages(ctx, attr.Inode); err != nil {
		return err
	}
	fs.cached.setPages(attr.Inode, attr.ContentVersion)
	return nil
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
		if err = fs.files.get(in.Fh).AwaitLock(waiting, newLock(in)); waiting.Err() != nil {
			return gofuse.EINTR
		}
		if err == nil {
			err = fs.setLock(r, in)
		}
	}
	return r.status(err)
}
