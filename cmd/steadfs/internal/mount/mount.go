// Package mount has the mount command, and the helper that mount(8) runs.
package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/fuse"
	"github.com/steadfs/steadfs/fuse/holder"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// Commands builds the package's top-level commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{mountCommand(), HelperCommand(), endCommand()}
}

// mounting is one run of the mount command.
type mounting struct {
	cmd     *cobra.Command
	env     daemon.Env
	path    string
	client  vfs.Options
	fuse    fuse.Options
	web     mountWeb
	options []string
	log     string
	wait    time.Duration
	verbose bool
	detach  bool
	// namespace is as for mount -N.
	namespace string
	// These are the options bg and remount.
	background, remount bool
	// leaveSession marks the process that a detached mount starts.
	leaveSession bool
	supervised   bool
	takeover     bool
}

func mountCommand() *cobra.Command {
	m := &mounting{verbose: true}
	m.cmd = &cobra.Command{
		Use:     "mount MOUNTPOINT",
		GroupID: cli.GroupUse,
		Short:   "Mount a running cluster",
		Long: "Mounts a running cluster on an empty directory. umount ends the mount.\nSo do Ctrl-C and SIGTERM, which commit what has been written and refuse more.\n" +
			"If the process that serves it dies, another goes on in its place.",
		Example: `  steadfs mount /mnt/fs --detach
  steadfs mount ~/fs -o ro --config prod/steadfs.toml
  steadfs mount /mnt/genome --subdir /projects/genome
  steadfs mount /mnt/fs --takeover`,
		Args: cli.OneMountpoint,
		RunE: func(_ *cobra.Command, args []string) error {
			if holder.OwnPart() != "" {
				return m.play()
			}
			if err := m.applyOptions(false); err != nil {
				return cli.ExitWith(cli.ExitUsage, err)
			}
			if m.takeover {
				return m.askTakeover(args[0])
			}
			if m.remount {
				return cli.ExitWith(cli.ExitUsage, errors.New("this command does not remount: use 'mount -o remount,OPTIONS MOUNTPOINT'"))
			}
			return m.run(args[0])
		},
	}
	m.addFlags(5 * time.Second)
	flags := m.cmd.Flags()
	flags.BoolVar(&m.detach, "detach", false, "return once the mount answers, leaving it running")
	flags.BoolVar(&m.takeover, "takeover", false, "have this program serve the mount that is there, with all that is open on it")
	flags.BoolVar(&m.supervised, "supervised", false, "")
	flags.BoolVar(&m.leaveSession, "leave-session", false, "")
	_ = flags.MarkHidden("supervised")
	_ = flags.MarkHidden("leave-session")
	return m.cmd
}

// addFlags adds those that the mount command and mount(8)'s helper share.
func (m *mounting) addFlags(wait time.Duration) {
	flags := m.cmd.Flags()
	flags.StringArrayVarP(&m.options, "options", "o", nil, "mount `OPTIONS`, as in fstab: ro, allow_other, noexec, ...")
	flags.StringVarP(&m.namespace, "namespace", "N", "", "mount in the mount namespace of this `PID`, or of this file")
	flags.StringVar(&m.client.Subdir, "subdir", "", "mount the directory at `PATH` (default: the root, or the one volume that the certificate is limited to)")
	flags.DurationVar(&m.client.Timeout, "timeout", 0, "fail a call with EIO after it has waited so long (default: wait for ever)")
	flags.DurationVar(&m.fuse.CacheTime, "cache-time", time.Second, "the most that the kernel keeps a name or attributes without asking the mount")
	flags.BoolVar(&m.client.WriteBehind, "write-behind", false, "let calls return before they are durable, as a local disk does; fsync waits for all before it")
	flags.DurationVar(&m.wait, "wait", wait, "how long to wait for an active NameNode before giving up on mounting")
	flags.BoolVar(&m.fuse.Debug, "debug", false, "log every request and reply")
	flags.StringVar(&m.log, "log", "", "the `FILE` that a detached mount logs to")
	m.web.addFlag(m.cmd)
}

func (m *mounting) run(given string) (err error) {
	if m.client.Timeout < 0 || m.fuse.CacheTime < 0 || m.wait <= 0 {
		return cli.ExitWith(cli.ExitUsage, errors.New("--timeout and --cache-time cannot be negative, and --wait must be positive: write them like 30s"))
	}
	if m.cmd.Flag("subdir").Changed && !strings.HasPrefix(m.client.Subdir, "/") {
		return cli.ExitWith(cli.ExitUsage, fmt.Errorf("%q is not a path from the filesystem's root: start it with a slash", m.client.Subdir))
	}
	if m.env, err = cli.ClientEnv(m.cmd); err != nil {
		return err
	}
	if m.path, err = m.fuse.Namespace.Resolve(given); err != nil {
		return err
	}
	// A supervised mount keeps its predecessor's stale one until it can replace
	// it, so that programs get errors rather than write to the directory below.
	if !m.supervised {
		if err := m.fuse.Namespace.Prepare(m.path); err != nil {
			return err
		}
	}
	if m.detach || m.background {
		return m.startDetached()
	}
	_ = os.Setenv(pathVariable, m.path) // a path has no zero byte
	leave, err := m.enlist(m.holderRecord())
	if err != nil {
		return err
	}
	defer leave()
	return m.hold()
}

// enlist allows for a predecessor that was just unmounted and is still closing.
func (m *mounting) enlist(record local.Record) (leave func(), err error) {
	ctx, cancel := context.WithTimeout(m.cmd.Context(), m.wait)
	defer cancel()
	for {
		if leave, err = cli.Enlist(m.cmd, record); !errors.Is(err, errs.Busy) {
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

var errUnreachable = errors.New("cannot reach the cluster")

func (m *mounting) connect() (*vfs.Client, error) {
	ctx, cancel := context.WithTimeout(m.cmd.Context(), m.wait)
	defer cancel()
	client, err := vfs.Connect(ctx, m.env, m.clientOptions())
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %w\nStart it with 'steadfs up' or 'steadfs node', or see 'steadfs doctor'", errUnreachable, err)
	}
	return client, err
}

func (m *mounting) clientOptions() vfs.Options {
	options := m.client
	options.Mountpoint, options.RideCreates = m.path, true
	return options
}
