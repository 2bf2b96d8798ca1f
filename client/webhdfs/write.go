package webhdfs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// create makes its checks in both steps, as a client that is sending a body may
// never read the answer.
func (c *call) create() error {
	parents := c.tree
	parents.User.Umask = 0o022
	perm, second, withParents := c.newMode(0o644), c.boolean(secondStep, false), c.boolean("createparent", true)
	overwrite := c.boolean("overwrite", false) || slices.Contains(c.flags("createflag", "CREATE", "OVERWRITE", "SYNC_BLOCK"), "OVERWRITE")
	if c.boolean("noredirect", false); c.bad != nil {
		return c.bad
	}
	// Such as a resumed upload, whose tail would replace the file.
	if c.r.Header.Get("Content-Range") != "" {
		return illegalArgument.errorf("CREATE takes a whole file, not a Content-Range: send it from the start, or use APPEND")
	}
	err := c.tree.MayPut(c.ctx, c.path, overwrite)
	if errors.Is(err, errs.NotFound) && withParents {
		err = parents.MkdirAll(c.ctx, tree.Parent(c.path), 0o777, 0o777)
	}
	if err != nil {
		return err
	}
	if !second {
		return c.redirect()
	}
	if err := c.tree.Put(c.ctx, c.path, c, perm, overwrite); err != nil {
		return err
	}
	location := url.URL{Scheme: "webhdfs", Host: c.r.Host, Path: c.path}
	if c.TLS {
		location.Scheme = "swebhdfs"
	}
	c.w.Header().Set("Location", location.String())
	c.w.WriteHeader(http.StatusCreated)
	return nil
}

// turns let this gateway's requests change a file one at a time, as its lease
// does for different clients. Files share them.
type turns []chan struct{}

func newTurns() turns {
	t := make(turns, 1024)
	for i := range t {
		t[i] = make(chan struct{}, 1)
	}
	return t
}

func (c *call) awaitTurn(inode vfs.Inode) (done func(), err error) {
	turn := c.turns[inode%vfs.Inode(len(c.turns))]
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
}

// edit changes a file's content in its turn, and syncs it.
func (c *call) edit(f *tree.File, change func() error) error {
	done, err := c.awaitTurn(f.Opened.Inode)
	if err != nil {
		return err
	}
	defer done()
	c.ctx = context.WithoutCancel(c.ctx) // a caller that hangs up must not leave half a change
	err = c.settle(f)                    // a request that timed out may have left one on its way
	if err == nil {
		err = f.WillChange(c.ctx)
	}
	if err == nil {
		err = change()
	}
	if err == nil {
		err = c.settle(f)
	}
	return err
}

// settle syncs a file, refreshes its attributes, and fails if it has been removed.
func (c *call) settle(f *tree.File) error {
	if err := f.Sync(c.ctx); err != nil {
		return err
	}
	attr, err := c.client.GetAttr(c.ctx, f.Opened.Inode)
	if err == nil && attr.Links == 0 {
		return errs.NotFound
	}
	return err
}

// scratch makes a file beside f that has no name, and so goes when it is released.
func (c *call) scratch(f *tree.File) (*vfs.Handle, error) {
	return c.client.Create(c.ctx, f.Dir, "", vfs.Node{UID: c.tree.User.UID, GID: c.tree.User.GID}, true)
}

// extend appends all of source to target, sharing its extents where it can.
func (c *call) extend(target, source *vfs.Handle, size int64) error {
	for offset := int64(0); offset < size; {
		n, err := target.Clone(c.ctx, vfs.AtEnd, source, offset, size-offset)
		if err == nil && n == 0 {
			part := make([]byte, min(size-offset, bufferSize))
			if n, err = int64(len(part)), c.readFull(source, part, offset); err == nil {
				_, err = target.Append(c.ctx, part)
			}
		}
		if err != nil {
			return err
		}
		offset += n
	}
	return nil
}

func (c *call) append() error {
	second := c.boolean(secondStep, false)
	if c.bad != nil {
		return c.bad
	}
	f, err := c.openFile(c.path, syscall.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.Release()
	if !second {
		return c.redirect()
	}
	head, err := io.ReadAll(io.LimitReader(c, bufferSize))
	switch {
	case err != nil || len(head) == 0:
		return err
	case len(head) < bufferSize:
		return c.edit(f, func() error {
			_, err := f.Append(c.ctx, head)
			return err
		})
	}
	body, err := c.scratch(f)
	if err != nil {
		return err
	}
	defer body.Release()
	if err := tree.Fill(c.ctx, body, io.MultiReader(bytes.NewReader(head), c)); err != nil {
		return err
	}
	return c.edit(f, func() error { return c.extend(f.Handle, body, body.Attr().Size) })
}

const maxSources = 1024

// concat removes the sources only once the target durably has their bytes.
func (c *call) concat() error {
	paths := strings.Split(c.query.Get("sources"), ",")
	for i := range paths {
		paths[i] = c.absolute("sources", paths[i])
	}
	if len(paths) > maxSources {
		c.reject("sources", "give at most 1,024 at a time")
	}
	if c.bad != nil {
		return c.bad
	}
	f, err := c.openFile(c.path, syscall.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.Release()
	joined, err := c.scratch(f)
	if err != nil {
		return err
	}
	defer joined.Release()
	taken := []vfs.Attr{f.Opened}
	for _, path := range paths {
		source, err := c.take(joined, path, taken)
		if err != nil {
			c.path = path
			return err
		}
		taken = append(taken, source)
	}
	if err := c.edit(f, func() error { return c.extend(f.Handle, joined, joined.Attr().Size) }); err != nil {
		return err
	}
	for i, path := range paths {
		then := taken[i+1]
		now, err := c.tree.Lstat(c.ctx, path)
		if err == nil && now.Inode == then.Inode {
			now, err = c.client.Gather(c.ctx, now.Inode)
		}
		if err == nil && (now.Inode != then.Inode || now.ContentVersion != then.ContentVersion || now.Size != then.Size) {
			err = errors.New("it changed meanwhile")
		}
		if err == nil {
			err = c.tree.Remove(c.ctx, path)
		}
		if err != nil {
			return ioException.errorf("%s has every source's bytes, but %s and the sources after it were not removed: %v", c.path, path, err)
		}
	}
	return nil
}

// take adds one source of a concatenation to joined.
func (c *call) take(joined *vfs.Handle, path string, taken []vfs.Attr) (vfs.Attr, error) {
	attr, err := c.tree.Removable(c.ctx, path)
	if err != nil {
		return attr, err
	}
	if !tree.IsFile(attr) || slices.ContainsFunc(taken, func(a vfs.Attr) bool { return a.Inode == attr.Inode }) {
		return attr, badParameter("sources", path+" is not a regular file, is the target or is given twice")
	}
	if _, err := c.client.Gather(c.ctx, attr.Inode); err != nil {
		return attr, err
	}
	source, err := c.openFile(path, syscall.O_RDONLY|syscall.O_NOFOLLOW)
	if err != nil {
		return attr, err
	}
	defer source.Release()
	return source.Opened, c.extend(joined, source.Handle, source.Opened.Size)
}

func (c *call) truncate() error {
	length := c.number("newlength", 0, -1)
	if length < 0 {
		c.reject("newlength", "it is required")
		return c.bad
	}
	f, err := c.openFile(c.path, syscall.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.Release()
	err = c.edit(f, func() error {
		// In its turn, as another request may have cut the file since it was opened.
		if size := f.Attr().Size; length > size {
			return hadoopArgument.errorf("Cannot truncate to a larger file size. Current size: %d, truncate size: %d.", size, length)
		}
		return f.Truncate(c.ctx, length)
	})
	if err != nil {
		return err
	}
	return c.answerBoolean(true)
}
