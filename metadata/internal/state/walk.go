package state

import (
	"bytes"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func splitPath(path []byte) [][]byte {
	return bytes.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func joinPath(names [][]byte) []byte { return append([]byte("/"), bytes.Join(names, []byte("/"))...) }

// pathOf returns the path of an inode's newest name, or nil if that name is gone.
func (v View) pathOf(inode uint64) []byte {
	var names [][]byte
	for ids.Inode(inode) != ids.Root {
		n, err := v.Inode(inode)
		if err != nil || v.child(n.Parent, n.Name) != inode {
			return nil
		}
		names, inode = append(names, n.Name), n.Parent
	}
	slices.Reverse(names)
	return joinPath(names)
}

// fsckPage bounds a page of Fsck, in bytes of paths; an entry or a block counts
// as fsckItem.
const (
	fsckPage = 2 << 20
	fsckItem = 1 << 10
)

type walk struct {
	View
	assess func(*Block) *wire.BlockHealth
	reply  *wire.FsckReply
	listed map[uint64]bool
	size   int
	// offset is where the last page stopped within its last file, if it did.
	offset int64
}

// Fsck answers wire.Fsck.
func (v View) Fsck(r *wire.FsckRequest, assess func(*Block) *wire.BlockHealth) (*wire.FsckReply, error) {
	path := splitPath(r.Path)
	inode := uint64(ids.Root)
	for _, name := range path {
		if inode = v.child(inode, name); inode == 0 {
			return nil, errs.NotFound.Errorf("%q does not exist", joinPath(path))
		}
	}
	w := &walk{View: v, assess: assess, reply: new(wire.FsckReply), listed: map[uint64]bool{}, offset: r.AfterOffset}
	after := splitPath(r.After)
	w.visit(inode, path, len(r.After) > 0, after[min(len(path), len(after)):])
	return w.reply, nil
}

// visit reports whether the page has room for more. When resuming, the last page
// ended at path followed by rest.
func (w *walk) visit(inode uint64, path [][]byte, resuming bool, rest [][]byte) bool {
	n, err := w.Inode(inode)
	if err != nil {
		w.Fail(errs.Corrupt.Errorf("%q names inode %d, which does not exist", joinPath(path), inode))
		return false
	}
	switch {
	case !n.isDir() && resuming:
		return w.offset == 0 || w.file(n, path, w.offset)
	case !n.isDir():
		return w.file(n, path, 0)
	case !resuming:
		if w.reply.Directories++; !w.room(path, 0) {
			return false
		}
	}
	var after []byte
	if len(rest) > 0 {
		after = rest[0]
		if child := w.child(inode, after); child != 0 && !w.visit(child, append(path, after), true, rest[1:]) {
			return false
		}
	}
	for name, child := range w.entries(inode, after) {
		if !w.visit(child, append(path, name), false, nil) {
			return false
		}
	}
	return true
}

func (w *walk) file(n *Inode, path [][]byte, offset int64) bool {
	file := &wire.FileHealth{Path: joinPath(path), Attr: n.Attr, Open: w.Lease(ids.Inode(n.number())).Held()}
	file.Blocks, offset = w.blocksOf(n, offset, wire.MaxBatch)
	w.reply.Files = append(w.reply.Files, file)
	w.size += len(file.Path) + len(n.Attr.Target) + 16*len(file.Blocks)
	for _, id := range file.Blocks {
		if !w.listed[id] {
			w.listed[id] = true
			w.size += fsckItem
			w.reply.Blocks = append(w.reply.Blocks, w.assess(w.namedBlock(id)))
		}
	}
	return w.room(path, offset)
}

// room ends the page at path if it is full, or if the file there is unfinished.
func (w *walk) room(path [][]byte, offset int64) bool {
	if w.size += fsckItem; w.size < fsckPage && offset == 0 {
		return true
	}
	w.reply.After, w.reply.AfterOffset = joinPath(path), offset
	return false
}
