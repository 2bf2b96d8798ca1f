package webhdfs

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"unicode/utf8"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

type fileStatus struct {
	PathSuffix       string    `json:"pathSuffix"`
	Type             string    `json:"type"`
	Symlink          string    `json:"symlink,omitempty"`
	Length           int64     `json:"length"`
	Owner            string    `json:"owner"`
	Group            string    `json:"group"`
	Permission       string    `json:"permission"`
	AccessTime       int64     `json:"accessTime"`
	ModificationTime int64     `json:"modificationTime"`
	BlockSize        int64     `json:"blockSize"`
	Replication      int       `json:"replication"`
	FileID           vfs.Inode `json:"fileId"`
	ChildrenNum      uint64    `json:"childrenNum"`
	StoragePolicy    int       `json:"storagePolicy"`
	// Hadoop's client asks for the ACLs only of what has this set.
	ACLBit          bool `json:"aclBit,omitempty"`
	SnapshotEnabled bool `json:"snapshotEnabled,omitempty"`
}

func (c *call) layout(a vfs.Attr) ids.Layout { return cmp.Or(a.Policy, c.Layout) }

// replication is the number of copies that would survive as many losses.
func replication(l ids.Layout) int { return l.Parity + 1 }

func (c *call) status(name string, a vfs.Attr) (fileStatus, error) {
	s := fileStatus{
		PathSuffix: name, Type: "FILE", Symlink: a.Target, FileID: a.Inode, ChildrenNum: a.Entries,
		Owner: c.names.of(owner{id: a.UID}), Group: c.names.of(owner{id: a.GID, group: true}),
		Permission: strconv.FormatUint(uint64(a.Mode&0o1777), 8),
		AccessTime: a.Atime.UnixMilli(), ModificationTime: a.Mtime.UnixMilli(),
	}
	switch {
	case tree.IsDir(a):
		s.Type, s.SnapshotEnabled = "DIRECTORY", isVolume(a)
	case tree.IsLink(a):
		s.Type = "SYMLINK"
	default:
		s.Length, s.BlockSize, s.Replication = a.Size, blockSize, replication(c.layout(a))
	}
	acls, err := c.tree.ACLsOf(c.ctx, a)
	if errors.Is(err, errs.Stale) { // it has been removed since it was listed
		err = nil
	}
	s.ACLBit = acls.Access != nil || acls.Default != nil
	return s, err
}

func (c *call) answerStatus(a vfs.Attr, err error) error {
	if err != nil {
		return err
	}
	s, err := c.status("", a)
	if err != nil {
		return err
	}
	return c.answer(object{"FileStatus": s})
}

func (c *call) getFileStatus() error { return c.answerStatus(c.tree.Stat(c.ctx, c.path)) }

func (c *call) getFileLinkStatus() error { return c.answerStatus(c.tree.Lstat(c.ctx, c.path)) }

// stream sends an answer that holds one array, of any length. It sends nothing
// before it has an item, so that an early failure is still a proper error.
type stream struct {
	*call
	head, tail string
}

func (s *stream) add(item any) error {
	text, err := json.Marshal(item)
	if err == nil {
		err = s.send(string(text), ",\n")
	}
	return err
}

func (s *stream) end() error { return s.send(s.tail, "") }

func (s *stream) send(text, separator string) error {
	if !s.begun {
		s.w.Header().Set("Content-Type", "application/json")
		separator = s.head
	}
	_, err := io.WriteString(s.call, separator+text)
	return err
}

func (c *call) listStatus() error {
	a, err := c.tree.Stat(c.ctx, c.path)
	if err != nil {
		return err
	}
	list := &stream{call: c, head: `{"FileStatuses":{"FileStatus":[`, tail: "]}}\n"}
	add := func(e vfs.Entry) error {
		s, err := c.status(e.Name, e.Attr)
		if err != nil {
			return err
		}
		return list.add(s)
	}
	if tree.IsDir(a) {
		err = c.tree.Each(c.ctx, a, add)
	} else {
		err = add(vfs.Entry{Attr: a})
	}
	if err != nil {
		return err
	}
	return list.end()
}

func (c *call) listStatusBatch() error {
	a, err := c.tree.Stat(c.ctx, c.path)
	entries, more := []vfs.Entry{{Attr: a}}, false
	if err == nil && tree.IsDir(a) {
		entries, more, err = c.tree.List(c.ctx, a, c.query.Get("startafter"))
	}
	if err != nil {
		return err
	}
	remaining := 0
	if more {
		// The caller goes on from the last name, so JSON must carry that one exactly.
		for !utf8.ValidString(entries[len(entries)-1].Name) {
			if entries = entries[:len(entries)-1]; len(entries) == 0 {
				return ioException.errorf("%s has too many names that are not UTF-8 to list in batches: use LISTSTATUS", c.path)
			}
		}
		remaining = 1 // counting them would take a scan, and clients only compare it with zero
	}
	statuses := make([]fileStatus, len(entries))
	for i, e := range entries {
		if statuses[i], err = c.status(e.Name, e.Attr); err != nil {
			return err
		}
	}
	return c.answer(object{"DirectoryListing": object{
		"partialListing": object{"FileStatuses": object{"FileStatus": statuses}}, "remainingEntries": remaining,
	}})
}

// contents is what lies at or below a path.
type contents struct{ directories, files, length, consumed int64 }

func (c *call) addUp(top vfs.Attr) (sum contents, err error) {
	var count func(vfs.Entry) error
	count = func(e vfs.Entry) error {
		if tree.IsDir(e.Attr) {
			sum.directories++
			return c.tree.Each(c.ctx, e.Attr, count)
		}
		if sum.files++; tree.IsFile(e.Attr) {
			l := c.layout(e.Attr)
			sum.length, sum.consumed = sum.length+e.Attr.Size, sum.consumed+e.Attr.Allocated*int64(l.Shards())/int64(l.Data)
		}
		return nil
	}
	err = count(vfs.Entry{Attr: top})
	return sum, err
}

func (c *call) getContentSummary() error {
	top, err := c.tree.Stat(c.ctx, c.path)
	if err != nil {
		return err
	}
	sum, err := c.addUp(top)
	if err != nil {
		return err
	}
	summary := object{"directoryCount": sum.directories, "fileCount": sum.files, "length": sum.length, "spaceConsumed": sum.consumed, "ecPolicy": c.layout(top).PolicyName()}
	if _, err := c.addQuota(top, summary); err != nil {
		return err
	}
	return c.answer(object{"ContentSummary": summary})
}

func (c *call) getStatus() error {
	space, err := c.client.Space(c.ctx)
	if err != nil {
		return err
	}
	return c.answer(object{"FsStatus": object{"capacity": space.Total, "used": space.Total - space.Free, "remaining": space.Free}})
}

// getServerDefaults is what Hadoop's rm asks first, to learn about the trash.
func (c *call) getServerDefaults() error {
	const crc32c = 2
	return c.answer(object{"FsServerDefaults": object{
		"blockSize": blockSize, "replication": replication(c.Layout), "bytesPerChecksum": ids.ChunkSize, "checksumType": crc32c,
		"writePacketSize": bufferSize, "fileBufferSize": bufferSize, "trashInterval": 0,
		"encryptDataTransfer": false, "keyProviderUri": "", "defaultStoragePolicyId": 0,
	}})
}
