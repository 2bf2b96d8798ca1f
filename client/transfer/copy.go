package transfer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// filesAtOnce is how many files are copied together, so that they share the cluster's syncs.
const filesAtOnce = 32

// Copier copies trees from one store to another.
type Copier struct {
	From, To Store
	// Force lets it replace files that exist.
	Force bool
	// Copied counts the bytes of files that have been read.
	Copied atomic.Int64
}

// Measure adds up the bytes that CopyTree would read. It passes over what it cannot
// list, as the copy will report that.
func (c *Copier) Measure(ctx context.Context, source string) int64 {
	info, err := c.From.Stat(ctx, source)
	if err != nil {
		return 0
	}
	return c.measure(ctx, source, info)
}

func (c *Copier) measure(ctx context.Context, name string, info fs.FileInfo) (size int64) {
	if info.Mode().IsRegular() {
		return info.Size()
	}
	if info.IsDir() {
		_ = EachEntry(ctx, c.From, name, func(name string, info fs.FileInfo) error {
			size += c.measure(ctx, name, info)
			return ctx.Err()
		})
	}
	return size
}

// CopyTree stops at the first failure. It follows a link only if that is the source itself.
func (c *Copier) CopyTree(ctx context.Context, source, target string) error {
	info, err := c.From.Stat(ctx, source)
	if err != nil {
		return err
	}
	files, ctx := errgroup.WithContext(ctx)
	files.SetLimit(filesAtOnce + 1)
	files.Go(func() error { return c.copyEntry(ctx, files, source, target, info) })
	return files.Wait()
}

func (c *Copier) copyEntry(ctx context.Context, files *errgroup.Group, source, target string, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return c.copyDir(ctx, files, source, target, info.Mode().Perm())
	case info.Mode().IsRegular():
		files.Go(func() error { return c.copyFile(ctx, source, target, info.Mode().Perm()) })
	case info.Mode()&fs.ModeSymlink != 0:
		files.Go(func() error { return c.copyLink(ctx, source, target) })
	default:
		return fmt.Errorf("%s is a FIFO, socket or device, which cannot be copied: move it away, or pipe its data to 'steadfs fs put -'", source)
	}
	return ctx.Err()
}

func (c *Copier) copyDir(ctx context.Context, files *errgroup.Group, source, target string, perm fs.FileMode) error {
	const needed = 0o700
	err := c.To.Mkdir(ctx, target, perm|needed)
	restrict := err == nil && perm&needed != needed
	if errors.Is(err, fs.ErrExist) {
		// Not through a link, which an earlier copy may have brought.
		if old, missing := c.To.Lstat(ctx, target); missing == nil && old.IsDir() {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	if restrict {
		// Its files must all be copied before it loses its write permission.
		files = new(errgroup.Group)
		files.SetLimit(filesAtOnce)
	}
	err = EachEntry(ctx, c.From, source, func(name string, info fs.FileInfo) error {
		return c.copyEntry(ctx, files, name, Inside(target, info.Name()), info)
	})
	if !restrict {
		return err
	}
	if err = errors.Join(err, files.Wait()); err != nil {
		return err
	}
	made, err := c.To.Stat(ctx, target)
	if err != nil {
		return err
	}
	return c.To.Chmod(ctx, target, made.Mode()&^(needed&^perm))
}

// vacancy checks that a file or a link may take a name, and says what has it now, if anything.
func (c *Copier) vacancy(ctx context.Context, target string) (fs.FileInfo, error) {
	old, err := c.To.Lstat(ctx, target)
	switch {
	case errors.Is(err, fs.ErrNotExist) && strings.HasSuffix(target, "/"):
		return nil, fmt.Errorf("there is no directory %s: make it first", target)
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !old.Mode().IsRegular() && old.Mode()&fs.ModeSymlink == 0:
		return nil, fmt.Errorf("%s exists and is not a file: name another target", target)
	case !c.Force:
		return nil, existsAlready(target)
	}
	return old, nil
}

func (c *Copier) copyLink(ctx context.Context, source, target string) error {
	text, err := c.From.Readlink(ctx, source)
	if err != nil {
		return err
	}
	old, err := c.vacancy(ctx, target)
	if err != nil {
		return err
	}
	if old == nil {
		return c.To.Symlink(ctx, text, target)
	}
	// By way of a temporary name, so that a failure leaves what was there.
	temporary := temporaryBeside(target)
	if err := c.To.Symlink(ctx, text, temporary); err != nil {
		return err
	}
	if leadsTo(ctx, c.To, temporary, old) {
		err = sameFile(source, target)
	} else if err = c.To.Rename(ctx, temporary, target); err == nil {
		return nil
	}
	return errors.Join(err, c.To.Remove(ctx, temporary))
}

func (c *Copier) copyFile(ctx context.Context, source, target string, perm fs.FileMode) error {
	f, err := c.From.open(ctx, source)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return c.put(ctx, countingReader{f, &c.Copied}, target, perm)
}

func (c *Copier) put(ctx context.Context, r io.Reader, target string, perm fs.FileMode) error {
	old, err := c.vacancy(ctx, target)
	if err != nil {
		return err
	}
	if old == nil {
		return c.To.Put(ctx, target, r, os.O_EXCL, perm)
	}
	if !old.Mode().IsRegular() {
		return fmt.Errorf("%s is a symbolic link, which a file does not replace: remove it first", target)
	}
	return c.To.Put(ctx, target, r, 0, perm)
}

// PutStream copies standard input to target. It reads through a pipe, as nothing can
// interrupt a read of in itself.
func (c *Copier) PutStream(ctx context.Context, in io.Reader, target string) error {
	r, w := io.Pipe()
	defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(err)
	}()
	defer func() { _ = r.Close() }()
	stream, perm := bufio.NewReader(r), fs.FileMode(0o666)
	old, err := c.vacancy(ctx, target)
	if err != nil {
		return err
	}
	if old != nil && old.Mode().IsRegular() {
		// A command that feeds the pipe and fails to start looks just like empty input.
		if _, err := stream.Peek(1); errors.Is(err, io.EOF) && old.Size() > 0 {
			return fmt.Errorf("standard input is empty, and %s is not: check the command that feeds it, or remove the file first", target)
		}
		perm = old.Mode().Perm() // a private file stays so
	}
	return c.put(ctx, stream, target, perm)
}

type countingReader struct {
	io.Reader
	count *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}
