package fs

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

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

// filesAtOnce is how many files are copied together, so that they share the cluster's syncs.
const filesAtOnce = 8

func fsPutCommand() *cobra.Command {
	return copyCommand(&cobra.Command{
		Use: "put LOCAL... PATH", Short: "Copy local files and trees in; - is standard input",
		Example: "  steadfs fs put ./photos notes.txt /archive\n  tar c src | steadfs fs put - /backup/src.tar",
	}, func(cluster fileStore) (from, to fileStore) { return localStore{}, cluster })
}

func fsGetCommand() *cobra.Command {
	return copyCommand(&cobra.Command{
		Use: "get PATH... LOCAL", Short: "Copy files and trees out", Example: "  steadfs fs get /archive/photos .",
	}, func(cluster fileStore) (from, to fileStore) { return cluster, localStore{} })
}

func copyCommand(cmd *cobra.Command, direction func(cluster fileStore) (from, to fileStore)) *cobra.Command {
	c := new(copier)
	cmd.Long = cmd.Short + ".\nA file gets its name only once it is whole. Permissions and symbolic links are kept."
	cmd.Args = cobra.MinimumNArgs(2)
	cmd.Flags().BoolVarP(&c.force, "force", "f", false, "replace files that exist")
	cmd.Flags().BoolP("recursive", "r", true, "") // for those who are used to cp
	_ = cmd.Flags().MarkHidden("recursive")
	cmd.RunE = withFS(func(s *fsShell, args []string) error {
		c.from, c.to = direction(clusterStore{s.Client})
		sources, target, err := c.ends(s, args)
		if err != nil {
			return err
		}
		if len(sources) == 1 && sources[0] == "-" && c.from == (localStore{}) {
			return c.putStream(s.ctx, cmd.InOrStdin(), target)
		}
		to, err := destinations(s.ctx, c.to, sources, target)
		if err != nil {
			return err
		}
		bar := cli.NewProgressBar(cmd.ErrOrStderr())
		var total int64
		if bar.Visible() {
			for _, source := range sources {
				if info, err := c.from.Stat(s.ctx, source); err == nil {
					total += c.measure(s.ctx, source, info)
				}
			}
		}
		return s.each(sources, func(source string) error {
			defer bar.Follow(&c.copied, total)()
			return c.copyTree(s.ctx, source, to(source))
		})
	})
	return cmd
}

// copier copies trees from one store to another.
type copier struct {
	from, to fileStore
	force    bool
	copied   atomic.Int64
}

// ends divides the arguments, of which only one side is in the filesystem.
func (c *copier) ends(s *fsShell, args []string) (sources []string, target string, err error) {
	sources, target = args[:len(args)-1], args[len(args)-1]
	if c.to == (localStore{}) {
		sources, err = s.fromRoot(pathUse{follows: true}, sources...)
		return sources, target, err
	}
	targets, err := s.fromRoot(pathUse{follows: true, changes: true}, target)
	if err != nil {
		return nil, "", err
	}
	return sources, targets[0], nil
}

// measure leaves errors for the copy to meet.
func (c *copier) measure(ctx context.Context, name string, info fs.FileInfo) (size int64) {
	if info.Mode().IsRegular() {
		return info.Size()
	}
	if info.IsDir() {
		_ = eachEntry(ctx, c.from, name, func(name string, info fs.FileInfo) error {
			size += c.measure(ctx, name, info)
			return ctx.Err()
		})
	}
	return size
}

// copyTree stops at the first failure. It follows a link only if that is the source itself.
func (c *copier) copyTree(ctx context.Context, source, target string) error {
	info, err := c.from.Stat(ctx, source)
	if err != nil {
		return err
	}
	files, ctx := errgroup.WithContext(ctx)
	files.SetLimit(filesAtOnce + 1)
	files.Go(func() error { return c.copyEntry(ctx, files, source, target, info) })
	return files.Wait()
}

func (c *copier) copyEntry(ctx context.Context, files *errgroup.Group, source, target string, info fs.FileInfo) error {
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

func (c *copier) copyDir(ctx context.Context, files *errgroup.Group, source, target string, perm fs.FileMode) error {
	const needed = 0o700
	err := c.to.Mkdir(ctx, target, perm|needed)
	restrict := err == nil && perm&needed != needed
	if errors.Is(err, fs.ErrExist) {
		// Not through a link, which an earlier copy may have brought.
		if old, missing := c.to.Lstat(ctx, target); missing == nil && old.IsDir() {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	if restrict {
		// Its files must be in before it closes.
		files = new(errgroup.Group)
		files.SetLimit(filesAtOnce)
	}
	err = eachEntry(ctx, c.from, source, func(name string, info fs.FileInfo) error {
		return c.copyEntry(ctx, files, name, inside(target, info.Name()), info)
	})
	if !restrict {
		return err
	}
	if err = errors.Join(err, files.Wait()); err != nil {
		return err
	}
	made, err := c.to.Stat(ctx, target)
	if err != nil {
		return err
	}
	return c.to.Chmod(ctx, target, made.Mode()&^(needed&^perm))
}

// vacancy checks that a file or a link may take a name, and says what has it now, if anything.
func (c *copier) vacancy(ctx context.Context, target string) (fs.FileInfo, error) {
	old, err := c.to.Lstat(ctx, target)
	switch {
	case errors.Is(err, fs.ErrNotExist) && strings.HasSuffix(target, "/"):
		return nil, fmt.Errorf("there is no directory %s: make it first", target)
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !old.Mode().IsRegular() && old.Mode()&fs.ModeSymlink == 0:
		return nil, fmt.Errorf("%s exists and is not a file: name another target", target)
	case !c.force:
		return nil, existsAlready(target)
	}
	return old, nil
}

func (c *copier) copyLink(ctx context.Context, source, target string) error {
	text, err := c.from.Readlink(ctx, source)
	if err != nil {
		return err
	}
	old, err := c.vacancy(ctx, target)
	if err != nil {
		return err
	}
	if old == nil {
		return c.to.Symlink(ctx, text, target)
	}
	// By way of a temporary name, so that a failure leaves what was there.
	temporary := temporaryBeside(target)
	if err := c.to.Symlink(ctx, text, temporary); err != nil {
		return err
	}
	if leadsTo(ctx, c.to, temporary, old) {
		err = sameFile(source, target)
	} else if err = c.to.Rename(ctx, temporary, target); err == nil {
		return nil
	}
	return errors.Join(err, c.to.Remove(ctx, temporary))
}

func (c *copier) copyFile(ctx context.Context, source, target string, perm fs.FileMode) error {
	f, err := c.from.open(ctx, source)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return c.put(ctx, countingReader{f, &c.copied}, target, perm)
}

func (c *copier) put(ctx context.Context, r io.Reader, target string, perm fs.FileMode) error {
	old, err := c.vacancy(ctx, target)
	if err != nil {
		return err
	}
	if old == nil {
		return c.to.Put(ctx, target, r, os.O_EXCL, perm)
	}
	if !old.Mode().IsRegular() {
		return fmt.Errorf("%s is a symbolic link, which a file does not replace: remove it first", target)
	}
	return c.to.Put(ctx, target, r, 0, perm)
}

// putStream reads through a pipe, as nothing can interrupt a read of standard input.
func (c *copier) putStream(ctx context.Context, in io.Reader, target string) error {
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
		// That is all that a pipe shows of a command that failed to start.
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
