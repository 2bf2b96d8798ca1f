package webhdfs

import (
	"errors"
	"path"
	"slices"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/internal/base/errs"
)

func (c *call) mkdirs() error {
	perm := c.newMode(0o755)
	if c.bad != nil {
		return c.bad
	}
	err := c.tree.MkdirAll(c.ctx, c.path, perm, perm&0o777|0o300)
	if errors.Is(err, errs.NotDir) {
		if _, missing := c.tree.Lstat(c.ctx, c.path); missing == nil {
			return alreadyExists.errorf("Path is not a directory: %s", c.path)
		}
	}
	if err != nil {
		return err
	}
	return c.answerBoolean(true)
}

// answerOutcome says false for the failures that HDFS does not count as errors.
func (c *call) answerOutcome(err error, quiet ...errs.Kind) error {
	if err != nil && !slices.Contains(quiet, errs.KindOf(err)) {
		return err
	}
	return c.answerBoolean(err == nil)
}

// rename is two calls of Hadoop's. With options it takes the destination
// literally and raises errors; without, it moves into a directory and replaces nothing.
func (c *call) rename() error {
	destination := c.absolute("destination", c.query.Get("destination"))
	options := c.flags("renameoptions", "NONE", "OVERWRITE", "TO_TRASH")
	if c.bad != nil {
		return c.bad
	}
	if len(options) > 0 {
		if c.leadsTo(destination) {
			return alreadyExists.errorf("The source %s and destination %s are the same", c.path, destination)
		}
		err := c.tree.Rename(c.ctx, c.path, destination, slices.Contains(options, "OVERWRITE"))
		switch errs.KindOf(err) {
		case errs.Exists, errs.NotEmpty:
			c.path = destination
		case errs.IsDir, errs.Invalid:
			return ioException.errorf("cannot rename %s to %s: %v", c.path, destination, err)
		}
		return err
	}
	if there, err := c.tree.Stat(c.ctx, destination); err == nil && tree.IsDir(there) {
		destination += "/" + path.Base(c.path)
	}
	return c.answerOutcome(c.tree.Rename(c.ctx, c.path, destination, false), errs.NotFound, errs.Exists, errs.Invalid)
}

// leadsTo reports whether the call's path is the file at destination, or a link
// that ends there. The rename would then do nothing, or destroy the link's target.
func (c *call) leadsTo(destination string) bool {
	there, err := c.tree.Lstat(c.ctx, destination)
	if err != nil {
		return false
	}
	if itself, err := c.tree.Lstat(c.ctx, c.path); err == nil && itself.Inode == there.Inode {
		return true
	}
	end, err := c.tree.Stat(c.ctx, c.path)
	return err == nil && end.Inode == there.Inode
}

func (c *call) delete() error {
	remove := c.tree.Remove
	recursive := c.boolean("recursive", false)
	if recursive {
		remove = c.tree.RemoveAll
	}
	if c.bad != nil {
		return c.bad
	}
	if c.path == "/" {
		root, err := c.tree.Stat(c.ctx, c.path)
		if err == nil && root.Entries > 0 && !recursive {
			err = errs.NotEmpty
		}
		if err != nil {
			return err
		}
		return c.answerBoolean(false)
	}
	return c.answerOutcome(remove(c.ctx, c.path), errs.NotFound, errs.NotDir)
}

func (c *call) getHomeDirectory() error { return c.answer(object{"Path": "/user/" + c.user}) }

func (c *call) getTrashRoot() error { return c.answer(object{"Path": "/user/" + c.user + "/.Trash"}) }
