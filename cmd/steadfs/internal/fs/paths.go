package fs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/transfer"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/ops/control"
)

// pathUse is what a command does with a path in the filesystem.
type pathUse struct {
	// follows means that a link as the last name stands for its target.
	follows bool
	changes bool
}

// fromRoot turns arguments into paths from the filesystem's root. Each may also
// be a local path inside a mount. If one could be meant either way, or leads
// elsewhere through the mount than from the root, the whole command is refused.
func (s *fsShell) fromRoot(use pathUse, args ...string) ([]string, error) {
	if s.cmd.Flag("from-root").Value.String() == "true" {
		return args, nil
	}
	paths := make([]string, len(args))
	for i, given := range args {
		var err error
		if paths[i], err = s.translate(given, use); err != nil {
			return nil, fmt.Errorf("%w; add --from-root, and give the path from the filesystem's root", err)
		}
	}
	return paths, nil
}

func (s *fsShell) translate(given string, use pathUse) (string, error) {
	p, err := s.locate(given, false)
	if err == nil && p == nil && use.follows {
		p, err = s.locate(given, true) // a local link to a mount
	}
	if err != nil || p == nil {
		return given, err
	}
	if use.changes && p.ReadOnly {
		return "", fmt.Errorf("%s is in a read-only mount", given)
	}
	if err := s.checkUnambiguous(given, p); err != nil {
		return "", err
	}
	slash := strings.HasSuffix(given, "/")
	if use.follows || slash {
		if err := s.checkLastLink(given, p); err != nil {
			return "", err
		}
	}
	// The commands treat these endings specially.
	switch base := path.Base(given); {
	case base == "." || base == "..":
		return transfer.Inside(p.Path, "."), nil
	case slash:
		return transfer.Inside(p.Path, ""), nil
	}
	return p.Path, nil
}

// locate returns a place in a mount of this cluster, or nil.
func (s *fsShell) locate(given string, follow bool) (*mountpoint.Place, error) {
	p, err := mountpoint.Locate(given, follow, func(p mountpoint.Place) (string, error) {
		if err := s.adopt(&p); err != nil {
			return "", err
		}
		return s.Readlink(s.ctx, p.Path)
	})
	if err != nil || p == nil {
		return nil, err
	}
	atTop := p.Anchor == "/"
	if err := s.adopt(p); err != nil {
		return nil, err
	}
	if !atTop {
		if info, err := s.Lstat(s.ctx, p.Anchor); err != nil || inodeOf(info) != p.AnchorInode {
			return nil, fmt.Errorf("%s starts in a directory that has been moved, and is no longer at %s", given, p.Anchor)
		}
	}
	return p, nil
}

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// adopt checks that a place is in this cluster, and has its paths start at the root.
func (s *fsShell) adopt(p *mountpoint.Place) error {
	if s.mounts == nil {
		if err := s.listMounts(); err != nil {
			return err
		}
	}
	for _, dir := range p.Twins {
		switch top, ours := s.mounts[dir]; {
		case !ours || p.Source != s.cluster:
		case top == "":
			return fmt.Errorf("the directory that is mounted at %s has been removed, is in a snapshot or is hidden from this certificate", p.Mount)
		default:
			p.Path, p.Anchor = path.Join(top, p.Path), path.Join(top, p.Anchor)
			return nil
		}
	}
	return fmt.Errorf("the mount at %s is not one that this cluster serves: name its cluster with --config", p.Mount)
}

func (s *fsShell) listMounts() error {
	env, err := cli.ClientEnv(s.cmd)
	if err != nil {
		return err
	}
	return control.With(s.ctx, env, func(ctx context.Context, c *control.Conn) (err error) {
		s.cluster, s.limited = env.Config.Nameservice, env.Certificate().Volumes.Limited()
		s.mounts, err = c.MountsHere(ctx)
		return err
	})
}

// checkUnambiguous refuses a path whose start is also a name from the root.
func (s *fsShell) checkUnambiguous(given string, p *mountpoint.Place) error {
	first, _, _ := strings.Cut(given, "/")
	if first == "." || first == ".." || path.Join("/", given) == p.Path {
		return nil
	}
	// A certificate that is limited to volumes cannot mean what lies outside them.
	if _, err := s.Lstat(s.ctx, "/"+p.Entrance); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && s.limited {
		return nil
	}
	return fmt.Errorf("%s is ambiguous: it is %s through the mount at %s, and %s from the root", given, p.Path, p.Mount, path.Join("/", given))
}

// checkLastLink refuses a link that the library would follow to another place
// than the kernel does, as the library starts an absolute one at the filesystem's root.
func (s *fsShell) checkLastLink(given string, p *mountpoint.Place) error {
	end, err := s.locate(given, true)
	if err != nil || end == nil || end.Path == p.Path {
		return err
	}
	inode := func(name string) uint64 {
		if info, err := s.Stat(s.ctx, name); err == nil {
			return inodeOf(info)
		}
		return 0
	}
	if inode(p.Path) != inode(end.Path) {
		return fmt.Errorf("%s is a link to %s through the mount, and leads elsewhere without it", given, end.Path)
	}
	return nil
}

// addPathFlag is for a command that calls fromRoot, or for its parent.
func addPathFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().Bool("from-root", false, "start every path at the filesystem's root, whatever is mounted")
}
