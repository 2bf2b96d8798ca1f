// Package errno turns the kinds of errors into the numbers that programs expect.
package errno

import (
	"syscall"

	"github.com/steadfs/steadfs/internal/base/errs"
)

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
	errs.Quota:        syscall.EDQUOT,
	errs.CrossVolume:  syscall.EXDEV,
	errs.InUse:        syscall.EBUSY,
	errs.Stale:        syscall.ESTALE,
	errs.Busy:         syscall.EAGAIN,
}

// Of returns the errno that says all that err's kind does. If there is none, it
// returns EIO and false.
func Of(err error) (syscall.Errno, bool) {
	if errno, ok := errnos[errs.KindOf(err)]; ok {
		return errno, true
	}
	return syscall.EIO, false
}
