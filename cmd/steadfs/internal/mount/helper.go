package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/ops/local"
)

const (
	helperName = "mount.steadfs"
	// exitMountFailure is mount(8)'s.
	exitMountFailure = 32
	// bootWait lets servers that boot together come up, within systemd's 90 s.
	bootWait = time.Minute
)

// CommandLine returns the arguments of steadfs. mount(8) runs it through a link,
// and knows a mounted filesystem by its FUSE name.
func CommandLine(argv []string) []string {
	if fsType, ok := strings.CutPrefix(filepath.Base(argv[0]), "mount."); ok && (fsType == "steadfs" || mountpoint.IsSteadFS(fsType)) {
		return append([]string{helperName}, argv[1:]...)
	}
	return argv[1:]
}

// HelperCommand is what mount -t steadfs runs.
func HelperCommand() *cobra.Command {
	var sloppy, fake bool
	m := &mounting{detach: true}
	m.cmd = &cobra.Command{
		Use:    helperName + " NAMESERVICE[:/PATH] MOUNTPOINT",
		Hidden: true,
		Short:  "Mount a cluster for mount(8) and fstab",
		Long: `mount -t steadfs runs this. The cluster's config file is the one that the option
config=FILE names, else /etc/steadfs/NAMESERVICE/steadfs.toml, else the default.

The options are ro, allow_other, noexec, nosymfollow, sync, bg, remount, context=
and its kin, those that mount(8) and systemd read, such as _netdev and nofail, and
the flags below written like timeout=30s. Root's mounts log in /var/log/steadfs.

The mount is nosuid and nodev. mount(8) does not pass suid and dev on, so ask for
them with allow_suid and allow_dev.

A remount also has this program take the mount over, as 'steadfs mount --takeover' does.`,
		Example: `  mount -t steadfs prod /mnt/prod -o ro
  mount -t steadfs prod:/projects/genome /mnt/genome
  echo 'prod /mnt/prod steadfs _netdev,allow_other 0 0' >>/etc/fstab`,
		Args: cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			err := m.help(args[0], args[1], sloppy, fake)
			if err != nil {
				return cli.ExitWith(exitMountFailure, err)
			}
			return nil
		},
	}
	m.addFlags(bootWait)
	flags := m.cmd.Flags()
	flags.BoolVarP(&sloppy, "sloppy", "s", false, "ignore unknown options")
	flags.BoolVarP(&fake, "fake", "f", false, "check the options and the config file, and mount nothing")
	flags.BoolVarP(&m.verbose, "verbose", "v", false, "say what was mounted")
	flags.BoolP("no-mtab", "n", false, "ignored")
	flags.StringP("types", "t", "", "ignored")
	return m.cmd
}

// help does what mount(8) asks of a helper.
func (m *mounting) help(nameservice, dir string, sloppy, fake bool) error {
	if err := m.applyOptions(sloppy); err != nil {
		return err
	}
	path, err := m.fuse.Namespace.Resolve(dir)
	switch {
	case err != nil || m.remount && fake:
		return err
	case m.remount:
		return m.reload(path)
	}
	if name, subdir, has := strings.Cut(nameservice, ":"); has && !filepath.IsAbs(nameservice) {
		if m.cmd.Flag("subdir").Changed {
			return errors.New("the source and the option subdir both name a directory: remove one")
		}
		nameservice, _ = name, m.cmd.Flags().Set("subdir", subdir) // any string will do
	}
	if filepath.IsAbs(nameservice) && !cli.Missing(nameservice) {
		// mount(8) makes a path of a source that is also a name in the current directory.
		nameservice = filepath.Base(nameservice)
	}
	if err := m.findNameservice(nameservice); err != nil || fake {
		return err
	}
	if m.log == "" && os.Geteuid() == 0 {
		m.log = filepath.Join("/var/log/steadfs", mountpoint.Name(path)+".log")
	}
	return m.run(path)
}

// findNameservice settles the config file, and checks that it is that cluster's.
func (m *mounting) findNameservice(name string) error {
	own := filepath.Join(filepath.Dir(cli.SystemConfig), name, local.ConfigFile)
	if flag := m.cmd.Flag("config"); !flag.Changed && filepath.Base(name) == name && !cli.Missing(own) {
		_ = flag.Value.Set(own) // any string will do
	}
	path, err := cli.ConfigPath(m.cmd)
	if err != nil || cli.NamedConfig(m.cmd) == "" && !cli.Missing(cli.SystemConfig) {
		// A machine's fstab means the machine's cluster, not one that root has tried out.
		path = cli.SystemConfig
		_ = m.cmd.Flag("config").Value.Set(path)
	}
	cure := fmt.Sprintf("put its config file at %s or %s, or add the option config=FILE", cli.SystemConfig, own)
	if cli.Missing(path) {
		return errors.New("this machine does not know the cluster " + name + ": " + cure)
	}
	cfg, err := cli.LoadConfig(m.cmd)
	if err == nil && cfg.Nameservice != name {
		return fmt.Errorf("%s describes the cluster %s, not %s: mount %[2]s, or %[4]s", path, cfg.Nameservice, name, cure)
	}
	return err
}
