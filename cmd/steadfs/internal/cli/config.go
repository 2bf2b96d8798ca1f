package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// SystemConfig is where docs/deploy.md puts a host's config file.
const SystemConfig = "/etc/steadfs/" + local.ConfigFile

// NamedConfig returns the config file that the user named, or "".
func NamedConfig(cmd *cobra.Command) string {
	if path := cmd.Flag("config").Value.String(); path != "" {
		return path
	}
	return os.Getenv("STEADFS_CONFIG")
}

// ConfigPath returns the absolute path of the command's config file.
func ConfigPath(cmd *cobra.Command) (string, error) {
	path, err := localConfigPath(cmd)
	if NamedConfig(cmd) == "" && (err != nil || Missing(path)) && !Missing(SystemConfig) {
		return SystemConfig, nil
	}
	return path, err
}

// Missing reports whether there is certainly no file at path.
func Missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, os.ErrNotExist)
}

// localConfigPath is ConfigPath for a command that runs a local cluster.
func localConfigPath(cmd *cobra.Command) (string, error) {
	if path := NamedConfig(cmd); path != "" {
		return filepath.Abs(path)
	}
	dir, err := local.DefaultDir()
	return filepath.Join(dir, local.ConfigFile), err
}

// LoadConfig reads the command's config file.
func LoadConfig(cmd *cobra.Command) (*config.Config, error) {
	path, err := ConfigPath(cmd)
	if err != nil {
		return nil, err
	}
	cfg, err := config.Load(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("there is no config file %s: name one with --config or $STEADFS_CONFIG, start a cluster with 'steadfs up MOUNTPOINT', or plan one with 'steadfs init'", path)
	}
	return cfg, err
}

// AddDirFlag is for a command that calls LocalCluster.
func AddDirFlag(cmd *cobra.Command) {
	cmd.Flags().String("dir", "", "the cluster's directory `DIR` (default that of the config file, else ~/.local/share/steadfs)")
}

// LocalCluster returns the cluster that --dir names, or else the config file.
func LocalCluster(cmd *cobra.Command) (local.Cluster, error) {
	path, err := localConfigPath(cmd)
	if dir := cmd.Flag("dir"); dir.Changed {
		if dir.Value.String() == "" {
			return local.Cluster{}, errors.New("--dir is empty: name a directory, or leave it out")
		}
		cluster, err := local.At(dir.Value.String())
		if err == nil && cmd.Flag("config").Changed && path != cluster.ConfigPath() {
			err = errors.New("--dir and --config name different clusters: leave one out")
		}
		return cluster, err
	}
	if err != nil {
		return local.Cluster{}, err
	}
	if cluster, ok := local.Of(path); ok {
		return cluster, nil
	}
	if filepath.Base(path) != local.ConfigFile {
		return local.Cluster{}, fmt.Errorf("%s is not a local cluster's %s: name the cluster's directory with --dir", path, local.ConfigFile)
	}
	return local.At(filepath.Dir(path))
}

// AddHostFlag is for a command that acts on one machine's share of the cluster.
func AddHostFlag(cmd *cobra.Command) {
	cmd.Flags().String("host", "", "this machine's `HOST` in the config file (default any whose address it has)")
}

// OneMountpoint checks the arguments of a command that mounts.
func OneMountpoint(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return errors.New("name one MOUNTPOINT, an empty directory")
	}
	return nil
}
