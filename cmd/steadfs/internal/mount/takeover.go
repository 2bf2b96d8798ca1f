package mount

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/fuse"
	"github.com/steadfs/steadfs/fuse/holder"
)

func (m *mounting) askTakeover(given string) (err error) {
	m.cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Name != "takeover" && f.Name != "namespace" && f.Name != "detach" && m.cmd.LocalFlags().Lookup(f.Name) != nil {
			err = cli.ExitWith(cli.ExitUsage, fmt.Errorf("a mount that is taken over keeps its options: leave out --%s", f.Name))
		}
	})
	if err != nil {
		return err
	}
	path, err := m.fuse.Namespace.Resolve(given)
	if err != nil {
		return err
	}
	pid, err := m.takeOver(path)
	if err != nil {
		return fmt.Errorf("cannot take over %s: %w", cli.Printable(path), err)
	}
	fmt.Fprintf(m.cmd.OutOrStdout(), "Took over %s; process %d serves it\n", cli.Printable(path), pid)
	return nil
}

// takeOver returns the pid of the new process.
func (m *mounting) takeOver(path string) (int, error) {
	root, err := m.fuse.Namespace.OpenRoot(path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = root.Close() }()
	for last := 0; ; {
		pid, err := fuse.ServerOf(root)
		if err != nil {
			return 0, err
		}
		secret, err := holder.SecretOf(pid)
		switch {
		case secret != "":
			if err := fuse.TakeOver(root, secret); err != nil {
				return 0, err
			}
			return fuse.ServerOf(root)
		case pid == last: // or else it has just been replaced
			return 0, errors.Join(fmt.Errorf("process %d serves it: run this as that one's user, and outside any container that the mount was not made in", pid), err)
		}
		last = pid
	}
}

// reload is a remount, which is how systemd reloads a mount's unit.
func (m *mounting) reload(path string) error {
	if err := m.fuse.Namespace.Remount(path, m.fuse.Kernel); err != nil {
		return err
	}
	// An old mount, or another user's, can still have its options changed.
	if _, err := m.takeOver(path); err != nil && !errors.Is(err, fuse.ErrNoTakeover) && !errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%s has its new options, but was not taken over: %w", cli.Printable(path), err)
	}
	return nil
}
