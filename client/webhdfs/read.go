package webhdfs

import (
	"math"
	"net"
	"strconv"
	"syscall"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// openFile opens a regular file. Release it.
func (c *call) openFile(path string, flags int) (*tree.File, error) {
	f, err := c.tree.Open(c.ctx, path, flags, 0)
	if err == nil && f.Handle == nil {
		return nil, errs.IsDir
	}
	return f, err
}

func (c *call) open() error {
	offset, length := c.number("offset", 0, 0), c.number("length", 0, math.MaxInt64)
	// A range is served at once, as HttpFS does: fsspec would take an error in
	// the second step for the file's bytes.
	second := c.boolean(secondStep, false)
	direct := second || c.given("length") && !c.boolean("noredirect", false)
	if c.bad != nil {
		return c.bad
	}
	f, err := c.openFile(c.path, syscall.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Release()
	// Hadoop's client seeks by repeating the second step, and after an error there
	// it takes the file to be empty.
	if offset > f.Opened.Size && !second {
		return endOfFile.errorf("Cannot seek after EOF: offset %d is past the %d bytes of %s", offset, f.Opened.Size, c.path)
	}
	if !direct {
		return c.redirect()
	}
	length = max(min(length, f.Opened.Size-offset), 0)
	c.w.Header().Set("Content-Type", "application/octet-stream")
	c.w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	for buffer := make([]byte, min(length, bufferSize)); length > 0; {
		part := buffer[:min(length, bufferSize)]
		if err := c.readFull(f.Handle, part, offset); err != nil {
			return err
		}
		if _, err := c.Write(part); err != nil {
			return err
		}
		offset, length = offset+int64(len(part)), length-int64(len(part))
	}
	return nil
}

func (c *call) readFull(h *vfs.Handle, p []byte, offset int64) error {
	n, err := h.Read(c.ctx, p, offset)
	if err == nil && n < len(p) {
		return endOfFile.errorf("a file was truncated while %s of %s was reading it", c.op, c.path)
	}
	return err
}

const (
	// blockSize is the unit in which Hadoop splits a file among its tasks.
	blockSize = ids.MaxBlockLength
	// maxLocations covers 4 TiB.
	maxLocations = 1 << 15
)

type blockLocation struct {
	Offset        int64    `json:"offset"`
	Length        int64    `json:"length"`
	Corrupt       bool     `json:"corrupt"`
	Names         []string `json:"names"`
	Hosts         []string `json:"hosts"`
	TopologyPaths []string `json:"topologyPaths"`
	StorageTypes  []string `json:"storageTypes"`
	CachedHosts   []string `json:"cachedHosts"`
}

// getFileBlockLocations answers in even ranges, as a file's extents can be too
// many and too small to make tasks of.
func (c *call) getFileBlockLocations() error {
	offset, length := c.number("offset", 0, 0), c.number("length", 0, math.MaxInt64)
	if c.bad != nil {
		return c.bad
	}
	f, err := c.openFile(c.path, syscall.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Release()
	size := f.Opened.Size
	if length = min(length, size-offset); length > maxLocations*blockSize {
		return badParameter("length", "ask about at most 4 TiB at a time")
	}
	locations := &stream{call: c, head: `{"BlockLocations":{"BlockLocation":[`, tail: "]}}\n"}
	for i := offset / blockSize; length > 0 && i <= (offset+length-1)/blockSize; i++ {
		reply, err := c.client.Extents(c.ctx, f.Opened.Inode, i*blockSize)
		if err == nil {
			err = locations.add(locate(reply, i*blockSize, min(blockSize, size-i*blockSize)))
		}
		if err != nil {
			return err
		}
	}
	return locations.end()
}

// locate names the DataNodes of the block that holds most of a range's first extents.
func locate(reply *wire.ExtentsReply, offset, length int64) blockLocation {
	held := map[uint64]int64{}
	for _, e := range reply.Extents {
		held[e.Block] += max(min(e.End(), offset+length)-max(e.Offset, offset), 0)
	}
	var most int64
	var chosen *wire.Block
	for _, b := range reply.Blocks {
		if held[b.Id] > most {
			most, chosen = held[b.Id], b
		}
	}
	none := []string{}
	l := blockLocation{offset, length, chosen.GetLost(), none, none, none, none, none}
	for _, shard := range chosen.GetShards() {
		host, _, _ := net.SplitHostPort(shard.Address) // the config file's check has passed it
		l.Names, l.Hosts = append(l.Names, shard.Address), append(l.Hosts, host)
		l.TopologyPaths, l.StorageTypes = append(l.TopologyPaths, "/default-rack/"+shard.Address), append(l.StorageTypes, "DISK")
	}
	return l
}
