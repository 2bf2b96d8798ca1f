package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse"
	"github.com/steadfs/steadfs/internal/config"
	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/local"
	"github.com/steadfs/steadfs/internal/mountpoint"
)

func init() { register(mountCommand) }

// mounting is one run of the mount command.
type mounting struct {
	cmd        *cobra.Command
	env        daemon.Env
	path       string
	client     vfs.Options
	fuse       fuse.Options
	wait       time.Duration
	detach     bool
	supervised bool
}

func mountCommand() *cobra.Command {
	m := new(mounting)
	m.cmd = &cobra.Command{
		Use:     "mount MOUNTPOINT",
		GroupID: groupUse,
		Short:   "Mount a running cluster",
		Long:    "Mounts a running cluster on an empty directory. umount, or Ctrl-C, ends the mount.",
		Example: "  steadfs mount /mnt/fs --config /etc/steadfs.toml --detach",
		Args:    oneMountpoint,
		RunE:    func(_ *cobra.Command, args []string) error { return m.run(args[0]) },
	}
	flags := m.cmd.Flags()
	flags.BoolVar(&m.detach, "detach", false, "return once the mount answers, leaving it running")
	flags.DurationVar(&m.client.Timeout, "timeout", 0, "fail a call with EIO after it has waited so long (default: wait for ever)")
	flags.DurationVar(&m.client.CacheTime, "cache-time", time.Second, "how long names and attributes are trusted; 0 turns the caches off")
	flags.DurationVar(&m.wait, "wait", 5*time.Second, "how long to wait for an active NameNode before giving up on mounting")
	flags.BoolVar(&m.fuse.Debug, "debug", false, "log every request and reply")
	flags.BoolVar(&m.supervised, "supervised", false, "")
	_ = flags.MarkHidden("supervised")
	return m.cmd
}

func (m *mounting) run(given string) (err error) {
	if m.client.Timeout < 0 || m.client.CacheTime < 0 || m.wait <= 0 {
		return exitWith(exitUsage, errors.New("--timeout and --cache-time cannot be negative, and --wait must be positive: write them like 30s"))
	}
	if m.env, err = clientEnv(m.cmd); err != nil {
		return err
	}
	if m.path, err = mountpoint.Resolve(given); err != nil {
		return err
	}
	// A supervised mount keeps its predecessor's stale one until it can replace
	// it, so that programs get errors rather than write to the directory below.
	if !m.supervised {
		if err := mountpoint.Prepare(m.path); err != nil {
			return err
		}
	}
	if m.detach {
		return m.startDetached()
	}
	leave, err := m.enlist()
	if err != nil {
		return err
	}
	mounted, err := m.serve()
	// A record left behind makes the supervisor try again.
	if mounted || !m.supervised {
		leave()
	}
	return err
}

// enlist allows for a predecessor that was just unmounted and is still closing.
func (m *mounting) enlist() (leave func(), err error) {
	record := local.Record{Name: mountpoint.Name(m.path), Role: config.RoleMount, Mountpoint: []byte(m.path), Supervised: m.supervised}
	ctx, cancel := context.WithTimeout(m.cmd.Context(), m.wait)
	defer cancel()
	for {
		if leave, err = enlist(m.cmd, record); !errors.Is(err, errs.Busy) {
			return leave, err
		}
		select {
		case <-time.After(mountPoll):
		case <-ctx.Done():
			return nil, fmt.Errorf("the last mount at %s is still running: close the files that are open on it, or name another mount point", m.path)
		}
	}
}

const mountPoll = 10 * time.Millisecond

func (m *mounting) serve() (mounted bool, err error) {
	defer dumpStacksOnSignal(m.cmd.ErrOrStderr())()
	client, err := m.connect()
	if err != nil {
		return false, err
	}
	var server *fuse.Server
	if err = mountpoint.Prepare(m.path); err == nil {
		m.fuse.Log = m.env.Log
		server, err = fuse.Mount(client, m.path, m.fuse)
	}
	if err != nil {
		return false, errors.Join(err, client.Close())
	}
	fmt.Fprintf(m.cmd.OutOrStdout(), "Mounted %s at %s; umount or Ctrl-C ends it\n", m.env.Config.Nameservice, printable(m.path))
	unmounted, closed := make(chan struct{}), make(chan error, 1)
	go func() {
		server.Wait()
		close(unmounted)
	}()
	ctx := m.cmd.Context()
	select {
	case <-unmounted:
	case <-ctx.Done():
		err = mountpoint.Detach(m.path)
	}
	go func() { closed <- client.Close() }()
	// After umount the last writes wait out any outage; only a signal bounds that.
	select {
	case failure := <-closed:
		return true, errors.Join(err, failure)
	case <-ctx.Done():
	}
	select {
	case failure := <-closed:
		return true, errors.Join(err, failure)
	case <-time.After(local.FlushLimit):
		return true, errors.Join(err, fmt.Errorf("the cluster did not answer within %s: writes that were not synced or closed may be lost", local.FlushLimit))
	}
}

func (m *mounting) connect() (*vfs.Client, error) {
	ctx, cancel := context.WithTimeout(m.cmd.Context(), m.wait)
	defer cancel()
	options := m.client
	if options.Mountpoint = m.path; options.CacheTime == 0 {
		options.CacheTime = -1
	}
	client, err := vfs.Connect(ctx, m.env, options)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("cannot reach the cluster: %w\nStart it with 'steadfs up', or see 'steadfs status'", err)
	}
	return client, err
}

// startDetached runs this same command in the background, and waits for its mount.
func (m *mounting) startDetached() error {
	path, err := configPath(m.cmd)
	if err != nil {
		return err
	}
	cluster, isLocal := local.Of(path)
	if !isLocal {
		// Only somewhere to keep the log.
		cache, err := os.UserCacheDir()
		if err != nil {
			cache = "/var/cache" // mount(8) and init systems set no $HOME
		}
		if cluster, err = local.At(filepath.Join(cache, "steadfs")); err != nil {
			return err
		}
	}
	args := []string{"mount", m.path, "--config", path}
	m.cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Name != "detach" && f.Name != "config" {
			args = append(args, "--"+f.Name+"="+f.Value.String())
		}
	})
	log := cluster.LogPath(mountpoint.Name(m.path))
	child, err := local.Spawn(cluster.Binary, args, log)
	if err != nil {
		return err
	}
	for mountpoint.Inspect(m.path) != mountpoint.Serving {
		if child.Exited() {
			return errors.Join(child.Failure(), mountpoint.ClearStale(m.path))
		}
		select {
		case <-time.After(mountPoll):
		case <-m.cmd.Context().Done():
			child.Signal(syscall.SIGTERM)
			return errors.New("interrupted")
		}
	}
	fmt.Fprintf(m.cmd.OutOrStdout(), "Mounted %s at %s; its log is %s\nEnd it with: umount %s\n",
		m.env.Config.Nameservice, printable(m.path), printable(log), shellWord(m.path))
	return nil
}
