package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

const (
	// slowMount is when a mount that is still waiting says so.
	slowMount = 6 * time.Second
	// The option bg tries for foregroundWait, and then in the background for as long as NFS does.
	foregroundWait = 5 * time.Second
	backgroundWait = 10000 * time.Minute
)

// startDetached runs the mount command in the background, and waits for its mount.
func (m *mounting) startDetached() error {
	config, err := cli.ConfigPath(m.cmd)
	if err != nil {
		return err
	}
	log, err := m.logPath(config)
	if err != nil {
		return err
	}
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	if m.background {
		if away, err := m.clusterIsAway(); err != nil {
			return err
		} else if away {
			return m.startInBackground(binary, config, log)
		}
	}
	// Until it has mounted, it stays in this process's group: autofs makes every
	// other process that touches the directory wait for this one to finish.
	child, err := supervisor.Start(supervisor.Spec{Binary: binary, Args: append(m.detachedArgs(config), "--leave-session"), Log: log, InGroup: true})
	if err != nil {
		return err
	}
	for slow := time.After(slowMount); !child.HasOwnSession(); {
		if child.Exited() {
			// It may have died after mounting; what else Prepare finds is beside the point.
			_ = m.fuse.Namespace.Prepare(m.path)
			return child.Failure()
		}
		select {
		case <-time.After(mountPoll):
		case <-slow:
			fmt.Fprintf(m.cmd.ErrOrStderr(), "Waiting up to %s for an active NameNode of %s\n", m.wait, m.env.Config.Nameservice)
		case <-m.cmd.Context().Done():
			child.Signal(syscall.SIGTERM)
			return errors.New("interrupted")
		}
	}
	if m.verbose {
		fmt.Fprintf(m.cmd.OutOrStdout(), "Mounted %s at %s; its log is %s\nEnd it with: umount %s\n",
			m.env.Config.Nameservice, cli.Printable(m.path), cli.Printable(log), cli.ShellWord(m.path))
	}
	return nil
}

func (m *mounting) clusterIsAway() (bool, error) {
	probe := *m
	probe.wait, probe.path = min(m.wait, foregroundWait), ""
	client, err := probe.connect()
	if errors.Is(err, errUnreachable) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return false, client.Close()
}

func (m *mounting) startInBackground(binary, config, log string) error {
	if !m.cmd.Flag("wait").Changed {
		m.wait = backgroundWait
	}
	if _, err := supervisor.Start(supervisor.Spec{Binary: binary, Args: m.detachedArgs(config), Log: log}); err != nil {
		return err
	}
	fmt.Fprintf(m.cmd.ErrOrStderr(), "%s does not answer, so %s is not mounted yet; trying in the background for %s, with the log in %s\n",
		m.env.Config.Nameservice, cli.Printable(m.path), m.wait, cli.Printable(log))
	return nil
}

func (m *mounting) detachedArgs(config string) []string {
	options := m.fuse.Kernel
	if m.fuse.AllowOther {
		options = append(slices.Clone(options), "allow_other")
	}
	args := []string{"mount", m.path, "--config", config, "--wait", m.wait.String(), "--options", strings.Join(options, ","), "--namespace", m.namespace}
	m.cmd.Flags().Visit(func(f *pflag.Flag) {
		if slices.Contains(flagOptions, f.Name) && !slices.Contains(args, "--"+f.Name) {
			args = append(args, "--"+f.Name+"="+f.Value.String())
		}
	})
	return args
}

func (m *mounting) logPath(config string) (string, error) {
	name := mountpoint.Name(m.path)
	if m.log != "" {
		return filepath.Abs(m.log)
	}
	if cluster, ok := local.Of(config); ok {
		return cluster.LogPath(name), nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = "/var/cache" // init systems set no $HOME
	}
	return filepath.Join(cache, "steadfs", "logs", name+".log"), nil
}
