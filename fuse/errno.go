package fuse

import (
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/internal/errs"
)

// Every other kind is EIO.
var errnos = map[errs.Kind]syscall.Errno{
	errs.NotFound:     syscall.ENOENT,
	errs.Exists:       syscall.EEXIST,
	errs.NotDir:       syscall.ENOTDIR,
	errs.IsDir:        syscall.EISDIR,
	errs.NotEmpty:     syscall.ENOTEMPTY,
	errs.Invalid:      syscall.EINVAL,
	errs.NameTooLong:  syscall.ENAMETOOLONG,
	errs.TooManyLinks: syscall.EMLINK,
	errs.Loop:         syscall.ELOOP,
	errs.FileTooBig:   syscall.EFBIG,
	errs.TooBig:       syscall.E2BIG,
	errs.NoSpace:      syscall.ENOSPC,
	errs.NoAttribute:  syscall.ENODATA,
	errs.NoLocks:      syscall.ENOLCK,
	errs.NotPermitted: syscall.EPERM,
	errs.Denied:       syscall.EACCES,
	errs.Unsupported:  syscall.EOPNOTSUPP,
	errs.ReadOnly:     syscall.EROFS,
	errs.Deadlock:     syscall.EDEADLK,
	errs.Stale:        syscall.ESTALE,
	errs.Busy:         syscall.EAGAIN,
}

// status is the answer to a request that ended with err.
func (fs *filesystem) status(header *gofuse.InHeader, err error) gofuse.Status {
	if err == nil {
		return gofuse.OK
	}
	if errno, ok := errnos[errs.KindOf(err)]; ok {
		return gofuse.Status(errno)
	}
	fs.requests.counts.failed.Add(1)
	fs.log.Warn("answering EIO", "opcode", header.Opcode, "inode", header.NodeId, "pid", header.Pid, "error", err)
	return gofuse.EIO
}
