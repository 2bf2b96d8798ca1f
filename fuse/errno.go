package fuse

import (
	"errors"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/internal/base/errno"
)

// status is the answer to a request that ended with err.
func (r *request) status(err error) gofuse.Status {
	if err == nil {
		return gofuse.OK
	}
	if number, ok := errno.Of(err); ok {
		return gofuse.Status(number)
	}
	if errors.Is(err, errRepeat) {
		return gofuse.EINTR
	}
	// Any other error for a lookup makes the kernel drop the name, and what is mounted
	// below it. A caller that may still be alive repeats a call that got EINTR.
	if r.Err() != nil && (r.pid != 0 || !r.once) {
		return gofuse.EINTR
	}
	r.fs.requests.counts.failed.Add(1)
	r.fs.log.Warn("answering EIO", "opcode", r.opcode, "inode", r.inode, "pid", r.pid, "error", err)
	return gofuse.EIO
}
