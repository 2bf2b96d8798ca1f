package state

import (
	"cmp"
	"slices"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Progress is how far a commit that takes several records has come. Starting
// again from a zero Progress is safe, so it is not journaled.
type Progress struct {
	truncated bool
	// extent is the next to apply, from offset on.
	extent int
	offset int64
}

// Commit answers wire.Commit.
func (tx *Tx) Commit(r *wire.CommitRequest, p *Progress) (*wire.Changed, error) {
	n, err := tx.leased(r.Inode, r.Grant)
	if err != nil {
		return nil, err
	}
	tx.squashCommit(n, r)
	if r.GetTruncate() < 0 || r.Size < 0 {
		return nil, errs.Invalid.Errorf("a file's size cannot be negative")
	}
	if err := tx.extend(r.Ends); err != nil {
		return nil, err
	}
	if err := tx.checkExtents(r.Extents); err != nil {
		return nil, err
	}
	tx.noteWriter(n, r.Ends)
	if r.Truncate != nil || len(r.Extents) > 0 || r.Size > n.Attr.Size {
		if tx.touch(n); !r.SameBytes {
			tx.modified(n)
		}
		// The writer may be in the file's group, so a setgid bit that grants nothing is left.
		if mode := (access.User{UID: access.Nobody, GID: n.Attr.Gid}).WithoutSetid(access.File{Mode: n.Attr.Mode, GID: n.Attr.Gid}); r.DropSetid && !r.SameBytes && mode != n.Attr.Mode {
			n.Attr.Mode = mode
			tx.setAccess(n)
		}
		if err := tx.write(n, r, p); err != nil {
			return nil, err
		}
	}
	if r.Change != nil {
		if err := tx.change(n, r.Change); err != nil {
			return nil, err
		}
	}
	if r.Release {
		if tx.dropLease(r.Inode, tx.session.Id); n.Attr.Version == uint64(tx.txid) {
			n.Attr.Released = r.Grant
		}
	}
	return tx.reply(n), nil
}

func (tx *Tx) write(n *Inode, r *wire.CommitRequest, p *Progress) error {
	if r.Truncate != nil && !p.truncated {
		if n.Overhang && !tx.trim(n, requestBudget) {
			return ErrAgain
		}
		tx.truncate(n, *r.Truncate)
		p.truncated = true
	}
	if n.Overhang && (len(r.Extents) > 0 || r.Size > n.Attr.Size) && !tx.trim(n, requestBudget) {
		return ErrAgain
	}
	for ; p.extent < len(r.Extents); p.extent, p.offset = p.extent+1, 0 {
		if tx.spent(requestBudget) {
			return ErrAgain
		}
		// Each record swaps old bytes for new ones, so no reader sees a false hole.
		e := r.Extents[p.extent]
		from, reached := max(e.Offset, p.offset), e.End()
		if from < n.Attr.Size {
			reached = tx.replace(n, from, e.End(), requestBudget)
		}
		if !e.Hole() {
			tx.fill(n, e.Slice(from, reached))
			n.Attr.Size = max(n.Attr.Size, reached)
		}
		if p.offset = reached; reached < e.End() {
			return ErrAgain
		}
	}
	n.Attr.Size = max(n.Attr.Size, r.Size)
	// The writer may not have heard of a new policy.
	outdated := slices.ContainsFunc(r.Ends, func(end *wire.BlockEnd) bool { return tx.editBlock(end.Block).Policy.Value() != n.Policy(tx.policy) })
	if (outdated || n.fragmented()) && !n.Rewrite {
		tx.askRewrite(n)
	}
	return nil
}

// checkExtents checks a commit's extents against the blocks that it has extended.
func (tx *Tx) checkExtents(extents []*wire.Extent) error {
	var end, inline int64
	for _, e := range slices.SortedFunc(slices.Values(extents), func(a, b *wire.Extent) int { return cmp.Compare(a.Offset, b.Offset) }) {
		switch inline += int64(len(e.Inline)); {
		case e.Offset < end || e.Length <= 0:
			return errs.Invalid.Errorf("the extent at %d is empty or overlaps another", e.Offset)
		case e.Length > wire.MaxFileSize-e.Offset:
			return errs.FileTooBig
		case len(e.Inline) > 0 && (e.Block != 0 || int64(len(e.Inline)) != e.Length || inline > wire.MaxInline):
			return errs.Invalid.Errorf("the extent at %d cannot be inline", e.Offset)
		case e.Block != 0:
			if err := tx.checkWritten(e.Block, e.BlockOffset, e.Length); err != nil {
				return err
			}
		}
		end = e.End()
	}
	return nil
}

// Clone answers wire.Clone.
func (tx *Tx) Clone(r *wire.CloneRequest) (*wire.CloneReply, error) {
	n, err := tx.leased(r.Inode, r.Grant)
	if err != nil {
		return nil, err
	}
	source, err := tx.source(r.Source)
	if err == nil {
		err = source.mustBeFile()
	}
	if err != nil {
		return nil, err
	}
	if r.Offset < 0 || r.SourceOffset < 0 || r.Length < 0 {
		return nil, errs.Invalid.Errorf("a range cannot be negative")
	}
	length := min(r.Length, source.Attr.Size-r.SourceOffset, wire.MaxFileSize-r.Offset)
	if r.Source == r.Inode {
		length = min(length, max(r.Offset-r.SourceOffset, r.SourceOffset-r.Offset))
	}
	shared, length := tx.shareable(r, length)
	if length <= 0 {
		return &wire.CloneReply{Attr: n.Attr}, nil
	}
	tx.modified(n)
	if n.Overhang && !tx.trim(n, requestBudget) {
		return nil, ErrAgain
	}
	end := tx.replace(n, r.Offset, r.Offset+length, requestBudget)
	for _, e := range shared {
		if e.Offset < end {
			tx.fill(n, e.Slice(e.Offset, end))
		}
	}
	n.Attr.Size = max(n.Attr.Size, end)
	if len(shared) > 0 && (source.Rewrite || n.Policy(tx.policy) != source.Policy(tx.policy)) {
		tx.askRewrite(n)
	}
	return &wire.CloneReply{Attr: n.Attr, Length: end - r.Offset}, nil
}

// shareable returns the source's extents at the target's offsets, and how much of
// length they and the holes between them cover.
func (tx *Tx) shareable(r *wire.CloneRequest, length int64) ([]*wire.Extent, int64) {
	if length <= 0 {
		return nil, 0
	}
	var shared []*wire.Extent
	for e := range tx.view.extents(r.Source, r.SourceOffset, r.SourceOffset+length) {
		e = e.Slice(r.SourceOffset, r.SourceOffset+length)
		e.Offset += r.Offset - r.SourceOffset
		if len(shared) == wire.MaxBatch || (e.Block == 0 && e.End() > wire.InlineLimit) {
			return shared, e.Offset - r.Offset
		}
		shared = append(shared, e)
	}
	return shared, length
}
