package doctor

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/host"
)

// FUSE checks that this user can mount, which needs no cluster.
func FUSE(ifNot Level) []Finding {
	f := findings{check: "fuse"}
	if err := mountpoint.CheckFUSE(); err != nil {
		f.add(ifNot, "%v", err)
	}
	if err := mountpoint.CheckSync(); err != nil && len(f.all) == 0 {
		f.add(OK, "this user can mount, but sync and syncfs will not wait for the mount: %v", err)
	}
	return append(f.orWell("this user can mount"), kernel(mountpoint.Release(), ifNot)...)
}

func kernel(release string, ifOld Level) []Finding {
	f := findings{check: "kernel"}
	lacks, err := mountpoint.CheckKernel(release)
	switch crash := mountpoint.CheckResend(release); {
	case err != nil:
		f.add(ifOld, "%v", err)
	case len(lacks) > 0:
		f.add(OK, "Linux %s will do; a newer one would give mounts %s. Also, %v", release, strings.Join(lacks, ", "), crash)
	case crash != nil:
		f.add(OK, "Linux %s will do, but %v", release, crash)
	}
	return f.orWell("Linux %s has all that a mount uses", release)
}

func (p Patient) machine(ctx context.Context) []Finding {
	f := findings{check: "host"}
	nodes, err := host.Share(ctx, p.Env.Config, p.Host)
	switch {
	case errors.Is(err, host.ErrNoShare) && p.Host == "":
		return append(f.orWell("this machine only mounts: no daemon has its address"), FUSE(Failure)...)
	case err != nil:
		f.add(Failure, "%v", err)
		return append(f.all, FUSE(Warning)...)
	}
	var names []string
	for _, n := range nodes {
		names = append(names, string(n.Name))
	}
	all := append(f.orWell("this machine is to run %s", strings.Join(names, ", ")), FUSE(Warning)...)
	return append(all, p.disks(host.Dirs(p.Env.Config, nodes))...)
}

func (p Patient) disks(dirs []host.Dir) []Finding {
	f := findings{check: "disks"}
	least := int64(math.MaxInt64)
	for _, dir := range dirs {
		if err := p.Env.Formatted.Inspect(p.Env.Disk, dir.Path, dir.Owner); errors.Is(err, os.ErrPermission) {
			f.add(Warning, "%v: run this as root to check it", err)
			continue
		} else if err != nil {
			f.add(Failure, "%v", err)
			continue
		}
		total, free, err := p.Env.Disk.Space(dir.Path)
		for above := dir.Path; errors.Is(err, os.ErrNotExist) && above != "/"; {
			above = filepath.Dir(above)
			total, free, err = p.Env.Disk.Space(above)
		}
		if err != nil {
			f.add(Failure, "%v: check the disk", err)
		} else if level := spaceLevel(total, free-min(int64(p.Env.Config.Storage.Reserve), total/10)); level != OK {
			f.add(level, "%s has %s free of %s: make room on its disk, but remove nothing from that directory", dir.Path, size(free), size(total))
		}
		least = min(least, free)
	}
	return f.orWell("%d data directories can be used, each with %s or more free", len(dirs), size(least))
}

// spaceLevel judges the room that is left above the reserve.
func spaceLevel(total, room int64) Level {
	switch {
	case room < 4<<20:
		return Failure
	case room < total/10:
		return Warning
	}
	return OK
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func (p Patient) certificate(context.Context) []Finding {
	f := findings{check: "certificate"}
	if p.Env.Config.Security.Credentials == "" {
		f.add(Warning, "security is off, so whoever reaches the ports can read and change everything: remove insecure from [security]")
		return f.all
	}
	bundle := credentials.At(p.Env.Config.Security.Credentials)
	own := bundle.Certificate()
	expires := own.Expires.Format(time.DateOnly)
	if err := bundle.Check(p.Env.Config.Cluster); err != nil {
		f.add(Failure, "%v", err)
	} else if own.Due() {
		f.add(Warning, "the certificate of %s expires on %s: renew it with 'steadfs cert renew %[1]s'", own.Name, expires)
	}
	return f.orWell("%s, with the role %s, until %s", own.Name, own.Role, expires)
}
