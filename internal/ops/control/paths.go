package control

import (
	"context"
	"errors"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const maxSymlinks = 40

// Resolve finds a path that is inside a mount, or else is from the filesystem's
// root. It follows symbolic links, and never enters the mount, which may hang.
func (c *Conn) Resolve(ctx context.Context, given string) (string, *wire.Attr, error) {
	if given == "" {
		return "", nil, errs.NotFound.Errorf("the path is empty: give one, such as /")
	}
	for links, wanted := 0, given; links < maxSymlinks; links++ {
		inside, err := c.fromRoot(ctx, wanted)
		if err != nil {
			return "", nil, err
		}
		for ; links < maxSymlinks; links++ {
			found, attr, rest, err := c.descend(ctx, inside)
			if err != nil || attr.Mode&syscall.S_IFMT != syscall.S_IFLNK {
				return found, attr, err
			}
			if wanted = path.Join(string(attr.Target), rest); path.IsAbs(wanted) {
				break
			}
			inside = path.Join(path.Dir(found), wanted)
		}
		if mount, _ := mountpoint.Split(wanted); mount == "" && links < maxSymlinks {
			return "", nil, errs.NotFound.Errorf("%q is a symbolic link that leads out of the filesystem, to %q", given, wanted)
		}
	}
	return "", nil, errs.Loop.Errorf("%q leads through too many symbolic links", given)
}

func (c *Conn) fromRoot(ctx context.Context, given string) (string, error) {
	mount, rest := mountpoint.Split(given)
	if mount == "" {
		return path.Join("/", given), nil
	}
	mounts, err := c.MountsHere(ctx)
	switch top, ours := mounts[mount]; {
	case err != nil:
		return "", err
	case !ours:
		return "", errs.Invalid.Errorf("the mount at %q is not one of this cluster's: name its cluster with --config, or give the path from the filesystem's root", mount)
	case top == "":
		return "", errs.NotFound.Errorf("the directory that is mounted at %q has been removed, is in a snapshot or is hidden from this certificate: give a path from the filesystem's root", mount)
	default:
		return path.Join(top, rest), nil
	}
}

// descend stops at the first symbolic link.
func (c *Conn) descend(ctx context.Context, inside string) (found string, attr *wire.Attr, rest string, err error) {
	attr, err = wire.GetAttr.Call(ctx, c, &wire.InodeRequest{Inode: uint64(ids.Root)})
	for found, rest = "/", inside[1:]; err == nil && rest != "" && attr.Mode&syscall.S_IFMT != syscall.S_IFLNK; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		found = path.Join(found, name)
		attr, err = wire.Lookup.Call(ctx, c, &wire.LookupRequest{Parent: attr.Inode, Name: []byte(name)})
	}
	if errors.Is(err, errs.NotFound) || errors.Is(err, errs.NotDir) || errors.Is(err, errs.Stale) {
		err = errs.NotFound.Errorf("%q does not exist: give a path inside a mount, or from the filesystem's root", inside)
	}
	return found, attr, rest, err
}

// MountsHere has the mount points at which this host has the cluster mounted, each with the
// present path of the directory that it shows. That is empty if it has none.
func (c *Conn) MountsHere(ctx context.Context) (map[string]string, error) {
	list, err := wire.ListSessions.Call(ctx, c, new(wire.Empty))
	host, _ := os.Hostname() // a mount that could not find it gave none either
	mounts := map[string]string{}
	// Oldest first, so the session of a mount that has died gives way to that of the next.
	for _, session := range list.GetSessions() {
		if session.Info.GetHost() != host {
			continue
		}
		top := "/"
		if session.Info.GetTop() != 0 {
			top = string(session.Subdir)
		}
		mounts[string(session.Info.GetMountpoint())] = top
	}
	return mounts, err
}

// VolumeAt returns the volume whose top is at a path, which is given as to Resolve.
func (c *Conn) VolumeAt(ctx context.Context, given string) (ids.Volume, error) {
	_, attr, err := c.Resolve(ctx, given)
	if err != nil {
		return 0, err
	}
	info, err := wire.GetVolume.Call(ctx, c, &wire.InodeRequest{Inode: attr.Inode})
	if err == nil && info.Root != attr.Inode {
		err = errs.Invalid.Errorf("%q is not a volume: make it one with 'steadfs volume create'", given)
	}
	return ids.Volume(info.GetId()), err
}
