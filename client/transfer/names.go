package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/client"
)

// Inside names an entry of dir. It cleans nothing, as ".." may follow a link.
func Inside(dir, name string) string { return strings.TrimRight(dir, "/") + "/" + name }

// Destinations says where each source goes: into the target if that is a
// directory, and else to the target itself.
func Destinations(ctx context.Context, to Store, sources []string, target string) (func(source string) string, error) {
	info, err := to.Stat(ctx, target)
	switch {
	case err == nil && info.IsDir():
		place := func(source string) string {
			if base := path.Base(source); base != "/" && base != ".." {
				return Inside(target, base)
			}
			return target
		}
		taken := map[string]string{}
		for _, source := range sources {
			if other, clash := taken[place(source)]; clash {
				return nil, fmt.Errorf("%s and %s would both become %s: give each its own target", other, source, place(source))
			}
			taken[place(source)] = source
		}
		return place, nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case len(sources) > 1:
		return nil, fmt.Errorf("%s is not a directory, which several sources need: make it first", target)
	}
	return func(string) string { return target }, nil
}

// Move renames a file in the cluster. Only force lets it replace another.
func Move(ctx context.Context, c *client.Client, name, target string, force bool) error {
	old, missing := c.Lstat(ctx, target)
	if missing == nil && leadsTo(ctx, Cluster(c), name, old) {
		return sameFile(name, target)
	}
	if force {
		return c.Rename(ctx, name, target)
	}
	// One call, as another client may take the name at any time.
	err := c.RenameNoReplace(ctx, name, target)
	if errors.Is(err, syscall.EEXIST) && (missing != nil || !old.IsDir()) {
		return existsAlready(target)
	}
	return err
}

// leadsTo reports whether name is file, or a link that ends at it. Renaming the
// one over the other would do nothing, or put a link in place of its own target.
func leadsTo(ctx context.Context, store Store, name string, file fs.FileInfo) bool {
	for _, stat := range []func(context.Context, string) (fs.FileInfo, error){store.Lstat, store.Stat} {
		if info, err := stat(ctx, name); err == nil && identify(info) == identify(file) {
			return true
		}
	}
	return false
}

// identify returns a file's device and inode number.
func identify(info fs.FileInfo) [2]any {
	stat := info.Sys().(*syscall.Stat_t)
	return [2]any{stat.Dev, stat.Ino}
}

func existsAlready(name string) error { return fmt.Errorf("%s exists: use -f to replace it", name) }

func sameFile(source, target string) error {
	return fmt.Errorf("%s and %s are the same file: name another target", source, target)
}
