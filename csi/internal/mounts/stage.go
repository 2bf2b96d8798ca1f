package mounts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/csi/internal/seal"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

const (
	// mountWait is how long a new mount waits for an active NameNode.
	mountWait = 20 * time.Second
	// A mount that is starting or ending is looked at every lookEvery, for endWait.
	lookEvery, endWait = 5 * time.Millisecond, 30 * time.Second
	// heldAfter is longer than an unmounted mount takes to end, unless something holds it.
	heldAfter = time.Second
	// probeWait is for telling a mount that has ended, which the kernel says at once.
	probeWait = time.Second
	// takeoverWait is longer than a takeover that the mount does not hold up.
	takeoverWait = 45 * time.Second
)

// Stage mounts a volume, unless it is mounted already. Only then does it ask for a pass.
func (t *Table) Stage(ctx context.Context, handle, staging string, access Access, getPass func() (seal.Pass, error)) error {
	if err := os.MkdirAll(filepath.Dir(staging), 0o750); err != nil {
		return err
	}
	staging = canonical(staging)
	r, err := t.load(handle)
	if err != nil {
		return err
	}
	alive, err := t.settle(ctx, r)
	switch {
	case err != nil:
		return err
	case alive && r.Staging != staging:
		return errs.InUse.Errorf("the volume is staged at %s already: unstage it first", r.Staging)
	case alive && !slices.Equal(r.Options, access.Options):
		return errs.Exists.Errorf("the volume is staged with other options: unstage it first")
	case !alive:
		return t.stageAnew(ctx, r, record{Handle: handle, Staging: staging, Options: access.Options}, getPass)
	}
	return nil
}

func (t *Table) stageAnew(ctx context.Context, last *record, r record, getPass func() (seal.Pass, error)) error {
	pass, err := getPass()
	if err != nil {
		return err
	} else if pass.ReadOnly && !readOnly(r.Options) {
		return errs.InUse.Errorf("the volume is attached read-only: stage it so too")
	}
	if r.Version, r.Path, r.Targets = recordVersion, pass.Path, map[string]Access{}; last != nil {
		r.Targets, r.Identity = last.Targets, last.Identity
	}
	if err = t.admit(&r, pass); err == nil {
		err = t.mount(ctx, &r)
	}
	// Kubernetes does not unstage after a failure.
	if err != nil && last == nil && t.ends(ctx, r.Handle, heldAfter) {
		_ = os.RemoveAll(t.path(r.Handle, ""))
	}
	return err
}

func (t *Table) ends(ctx context.Context, handle string, within time.Duration) bool {
	for began := time.Now(); t.runs(handle); {
		if time.Since(began) > within || !pace.Sleep(ctx, lookEvery) {
			return false
		}
	}
	return true
}

// BundleFiles are those that a pass has.
var BundleFiles = []string{credentials.CAFile, credentials.WebTokenFile, credentials.IdentityFile}

// admit writes a mount's credential, unless it has that one already and so may have renewed it.
func (t *Table) admit(r *record, pass seal.Pass) error {
	dir := t.path(r.Handle, credentials.BundleDir)
	identity := hash([]byte(pass.Bundle[credentials.IdentityFile]))
	if identity == r.Identity {
		if _, err := os.Stat(filepath.Join(dir, credentials.IdentityFile)); err == nil {
			return nil
		}
	}
	r.Identity = identity
	err := disk.MakeDir(disk.OS{}, dir)
	for _, file := range BundleFiles {
		if text, ok := pass.Bundle[file]; ok && err == nil {
			err = disk.ReplaceFile(disk.OS{}, filepath.Join(dir, file), []byte(text))
		}
	}
	return err
}

// settle reports whether a volume has a mount that has not ended. It waits for one that is on its
// way in or out, as when the last driver was killed in the middle of a call.
func (t *Table) settle(ctx context.Context, r *record) (alive bool, err error) {
	if r == nil {
		return false, nil
	}
	for began := time.Now(); ; {
		if !t.runs(r.Handle) {
			return false, nil
		}
		if _, err := t.Probe(ctx, r.Handle, "", probeWait); !errors.Is(err, errs.NotFound) && !errors.Is(err, ErrEnded) {
			return true, ctx.Err()
		}
		if time.Since(began) > endWait || !pace.Sleep(ctx, 10*lookEvery) {
			return false, t.stillRuns(r.Handle)
		}
	}
}

func (t *Table) stillRuns(handle string) error {
	return errs.Unavailable.Errorf("the volume's last mount is still running: it waits for the cluster, or a process has files open on it. See %s on the node", t.path(handle, logFile))
}

// runs reports whether any process of a volume's mount does.
func (t *Table) runs(handle string) bool {
	f, err := os.Open(t.path(handle, aliveFile))
	if err != nil {
		return !errors.Is(err, os.ErrNotExist)
	}
	defer func() { _ = f.Close() }()
	// Closing would not unlock it while a child that is being started has a copy.
	defer func() { _ = unix.Flock(int(f.Fd()), unix.LOCK_UN) }()
	return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}

// mount is for a volume of which no process runs.
func (t *Table) mount(ctx context.Context, r *record) error {
	if err := mountpoint.ClearStale(r.Staging); err != nil {
		return err
	}
	if mountpoint.IsSteadFS(mountpoint.MountedType(r.Staging)) {
		return errs.InUse.Errorf("another volume is mounted at %s: unstage that, or name another path", r.Staging)
	}
	if err := os.MkdirAll(r.Staging, 0o750); err != nil {
		return err
	}
	r.Boot, r.Program, r.Config = t.boot, t.program.hash, ""
	if err := t.configure(r); err != nil {
		return err
	}
	alive, err := os.OpenFile(t.path(r.Handle, aliveFile), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = alive.Close() }()
	if err := unix.Flock(int(alive.Fd()), unix.LOCK_SH); err != nil {
		return err
	}
	// It is left to finish if the driver stops.
	err = t.program.run(context.WithoutCancel(ctx), alive, "mount", r.Staging, "--detach", "--subdir", r.Path, "--options", strings.Join(r.Options, ","),
		"--config", t.path(r.Handle, configFile), "--log", t.path(r.Handle, logFile), "--wait", mountWait.String())
	if err != nil {
		return err
	}
	if !mountpoint.IsSteadFS(mountpoint.MountedType(r.Staging)) {
		return fmt.Errorf("the host has mounted %s, but the driver cannot see that: give it the directory with mountPropagation Bidirectional", r.Staging)
	}
	t.Log.Info("mounted", "volume", r.Handle, "at", r.Staging, "log", t.path(r.Handle, logFile))
	return nil
}

// configure gives a mount the node's config file, unless it has that, and then saves its record.
func (t *Table) configure(r *record) error {
	cfg, err := config.Load(t.ConfigFile)
	if err != nil {
		return err
	}
	text, err := cfg.Export(false)
	if err != nil || hash(text) == r.Config {
		return err
	}
	if err := disk.ReplaceFile(disk.OS{}, t.path(r.Handle, configFile), text); err != nil {
		return err
	}
	r.Config = hash(text)
	return t.save(r)
}

// Unstage returns once the mount has committed all and ended, and removes its credential.
func (t *Table) Unstage(ctx context.Context, handle, staging string) error {
	staging = canonical(staging)
	r, err := t.load(handle)
	if err != nil {
		return err
	}
	if r == nil {
		if t.claimed(staging) {
			return nil
		}
		return errors.Join(unmount(staging), os.RemoveAll(t.path(handle, "")))
	} else if r.Staging != staging {
		return nil
	}
	if other, err := r.publishedBesides(""); err != nil {
		return err
	} else if other != "" {
		return errs.InUse.Errorf("the volume is still published at %s: unpublish it first", other)
	}
	for began, freed := time.Now(), false; ; {
		ended := !t.runs(handle) // before unmounting, as a mount that was starting may still appear
		if err := unmount(staging); err != nil {
			return err
		}
		if ended {
			t.Log.Info("unmounted", "volume", handle)
			return os.RemoveAll(t.path(handle, ""))
		}
		// A container that was started with the node's files in view has a private copy of the
		// mount. The kernel takes that away when the directory is removed.
		if !freed && time.Since(began) > heldAfter && unix.Rmdir(staging) == nil {
			freed, _ = true, os.Mkdir(staging, 0o750) // it was only to be removed
		}
		if time.Since(began) > endWait || !pace.Sleep(ctx, lookEvery) {
			return t.stillRuns(handle)
		}
	}
}

// claimed reports whether any volume is staged or published at a path.
func (t *Table) claimed(path string) bool {
	handles, _ := t.Handles() // one that cannot be read claims nothing
	return slices.ContainsFunc(handles, func(handle string) bool {
		r, _ := t.load(handle)
		if r == nil {
			return false
		}
		_, target := r.Targets[path]
		return target || r.Staging == path
	})
}

// Tend keeps a mount's config file in step with the node's, and has this driver's program take it over.
func (t *Table) Tend(ctx context.Context, handle string) error {
	r, err := t.load(handle)
	if r == nil {
		return err
	} else if !t.runs(handle) {
		// After a reboot the kubelet stages again what it still wants, and may never unstage the rest.
		if r.Boot != t.boot {
			return os.RemoveAll(t.path(handle, ""))
		}
		return nil
	}
	if err := t.configure(r); err != nil || r.Program == t.program.hash {
		return err
	}
	// Asking a mount that waits for its cluster would keep pods from leaving.
	if _, err := t.Probe(ctx, handle, "", probeWait); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, takeoverWait)
	defer cancel()
	if err := t.program.run(ctx, nil, "mount", r.Staging, "--takeover"); err != nil {
		return err
	}
	t.Log.Info("took over", "volume", handle)
	r.Program = t.program.hash
	return t.save(r)
}
