package main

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

	"github.com/steadfs/steadfs/internal/local"
	"github.com/steadfs/steadfs/internal/mountpoint"
)

// slowMount is when a mount that is still waiting says so.
const slowMount = 6 * time.Second

// startDetached runs the mount command in the background, and waits for its mount.
func (m *mounting) startDetached() error {
	config, err := configPath(m.cmd)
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
	child, err := local.Spawn(binary, m.detachedArgs(config), log)
	if err != nil {
		return err
	}
	for slow := time.After(slowMount); mountpoint.Inspect(m.path) != mountpoint.Serving; {
		if child.Exited() {
			return errors.Join(child.Failure(), mountpoint.ClearStale(m.path))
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
			m.env.Config.Nameservice, printable(m.path), printable(log), shellWord(m.path))
	}
	return nil
}

func (m *mounting) detachedArgs(config string) []string {
	options := m.fuse.Kernel
	if m.fuse.AllowOther {
		options = append(slices.Clone(options), "allow_other")
	}
	args := []string{"mount", m.path, "--config", config, "--wait", m.wait.String(), "--options", strings.Join(options, ",")}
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
