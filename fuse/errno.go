package fuse

import (
	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/internal/errno"
)

// status is the answer to a request that ended with err.
func (fs *filesystem) status(header *gofuse.InHeader, err error) gofuse.Status {
	if err == nil {
		return gofuse.OK
	}
	if number, ok := errno.Of(err); ok {
		return gofuse.Status(number)
	}
	fs.requests.counts.failed.Add(1)
	fs.log.Warn("answering EIO", "opcode", header.Opcode, "inode", header.NodeId, "pid", header.Pid, "error", err)
	return gofuse.EIO
}
