package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// The sections of `steadfs --help`, for a command's GroupID.
const (
	groupUse     = "use"
	groupOperate = "operate"
	groupDaemons = "daemons"
	groupTest    = "test"
)

var commands []func() *cobra.Command

// register adds a top-level command. Give it a GroupID, a Short and an Example.
func register(build func() *cobra.Command) { commands = append(commands, build) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "steadfs",
		Short: "A POSIX filesystem that survives the loss of its servers",
		Example: `  steadfs up ~/steadfs --detach
  steadfs status
  steadfs down`,
		Version:       longVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("config", "", "the cluster's config `FILE` (default $STEADFS_CONFIG, else the default local cluster's, else "+systemConfig+")")
	root.AddGroup(
		&cobra.Group{ID: groupUse, Title: "Use a cluster:"},
		&cobra.Group{ID: groupOperate, Title: "Operate it:"},
		&cobra.Group{ID: groupDaemons, Title: "Run its daemons:"},
		&cobra.Group{ID: groupTest, Title: "Test it:"},
	)
	for _, build := range commands {
		root.AddCommand(build())
	}
	root.SetVersionTemplate("steadfs {{.Version}}\n")
	prepare(root)
	return root
}

const ranAnnotation = "ran"

// prepare makes each command note that its command line was accepted, and makes
// a mistyped subcommand an error: cobra would print help and exit 0.
func prepare(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			cmd.Annotations = map[string]string{ranAnnotation: "yes"}
			return run(cmd, args)
		}
	} else if cmd.HasParent() && !cmd.Runnable() {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range cmd.Commands() {
		prepare(sub)
	}
}

func ran(cmd *cobra.Command) bool { return cmd.Annotations[ranAnnotation] != "" }

// namedConfig returns the config file that the user named, or "".
func namedConfig(cmd *cobra.Command) string {
	if path := cmd.Flag("config").Value.String(); path != "" {
		return path
	}
	return os.Getenv("STEADFS_CONFIG")
}

// systemConfig is where docs/deploy.md puts a host's config file.
const systemConfig = "/etc/steadfs/" + local.ConfigFile

// configPath returns the absolute path of the command's config file.
func configPath(cmd *cobra.Command) (string, error) {
	path, err := localConfigPath(cmd)
	if namedConfig(cmd) == "" && (err != nil || missing(path)) && !missing(systemConfig) {
		return systemConfig, nil
	}
	return path, err
}

func missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, os.ErrNotExist)
}

// localConfigPath is configPath for a command that runs a local cluster.
func localConfigPath(cmd *cobra.Command) (string, error) {
	if path := namedConfig(cmd); path != "" {
		return filepath.Abs(path)
	}
	dir, err := local.DefaultDir()
	return filepath.Join(dir, local.ConfigFile), err
}

// loadConfig reads the command's config file.
func loadConfig(cmd *cobra.Command) (*config.Config, error) {
	path, err := configPath(cmd)
	if err != nil {
		return nil, err
	}
	cfg, err := config.Load(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("there is no config file %s: name one with --config or $STEADFS_CONFIG, start a cluster with 'steadfs up MOUNTPOINT', or plan one with 'steadfs init'", path)
	}
	return cfg, err
}

// printJSON writes a command's --json result.
func printJSON(cmd *cobra.Command, v any) error {
	out := json.NewEncoder(cmd.OutOrStdout())
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(v)
}
