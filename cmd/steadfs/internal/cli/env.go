package cli

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

// ClientEnv is the world of a command that is not a node of the cluster.
func ClientEnv(cmd *cobra.Command) (daemon.Env, error) {
	env, err := RememberedEnv(cmd)
	if err == nil {
		env.Config = nameservice.Refresh(cmd.Context(), env.Config, env.Network)
	}
	return env, err
}

// RememberedEnv is ClientEnv under the roster that this host remembers, so it waits for no node.
func RememberedEnv(cmd *cobra.Command) (daemon.Env, error) {
	cfg, err := LoadConfig(cmd)
	if err == nil {
		err = cfg.CheckCredentials()
	}
	if err != nil {
		return daemon.Env{}, err
	}
	return EnvOf(cmd, cfg)
}

// EnvOf is the world of a command that has its config.
func EnvOf(cmd *cobra.Command, cfg *config.Config) (daemon.Env, error) {
	log, err := newLog(cmd.ErrOrStderr())
	if err != nil {
		return daemon.Env{}, err
	}
	path, _ := ConfigPath(cmd) // if there is none, reloading says so
	return daemon.Env{Config: cfg, Reload: config.Reloader(path), Network: running(cmd).network, Disk: disk.OS{}, Log: log}, nil
}

// DaemonEnv is the world of the node that the command's --name picks.
func DaemonEnv(cmd *cobra.Command, role string) (daemon.Env, error) {
	env, err := RememberedEnv(cmd)
	if err != nil {
		return env, err
	}
	name := cmd.Flag("name").Value.String()
	if env.Name, err = pickNode(env.Config, role, name); err != nil && name != "" { // it may be a new member
		env.Config = nameservice.Refresh(cmd.Context(), env.Config, env.Network)
		env.Name, err = pickNode(env.Config, role, name)
	}
	if err != nil {
		return env, err
	}
	// A hosted backup's directory comes and goes.
	if slices.ContainsFunc(env.Config.Nodes(), func(n config.Node) bool { return n.Entry == env.Name }) {
		path, _ := ConfigPath(cmd) // ClientEnv has just read it
		env.Formatted = disk.RegisterBeside(path)
	}
	return env, nil
}

// pickNode resolves --name. A ZKFC goes by its NameNode's name, and answers to its own too.
func pickNode(cfg *config.Config, role, name string) (ids.Node, error) {
	for _, n := range cfg.PossibleNodes() {
		if n.Role == role && (string(n.Name) == name || string(n.Entry) == name) {
			return n.Entry, nil
		}
	}
	var names []string
	for _, n := range cfg.Nodes() {
		if n.Role == role {
			names = append(names, string(n.Entry))
		}
	}
	switch {
	case cfg.Removed(ids.Node(strings.TrimPrefix(name, "zkfc-"))):
		return "", ExitWith(supervisor.ExitRetired, fmt.Errorf("%s: %w", name, config.ErrRemoved))
	case name != "" && slices.ContainsFunc(cfg.File().JournalNodes, func(n config.JournalNode) bool { return string(n.Name) == name }) && role == config.RoleJournalNode:
		return "", fmt.Errorf("%s is no member, and a config file cannot add a JournalNode: use 'steadfs member add'", name)
	case len(names) == 0:
		return "", fmt.Errorf("the config file has no %s: add one", role)
	case name != "":
		return "", fmt.Errorf("the config file has no %s named %q: use --name with one of %s", role, name, strings.Join(names, ", "))
	case len(names) > 1:
		return "", fmt.Errorf("say which %s to run: use --name with one of %s", role, strings.Join(names, ", "))
	}
	return ids.Node(names[0]), nil
}

// newLog follows the environment, not flags, since every process that up or
// node starts inherits that.
func newLog(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if name := cmp.Or(os.Getenv("STEADFS_LOG_LEVEL"), "info"); level.UnmarshalText([]byte(name)) != nil {
		return nil, fmt.Errorf("$STEADFS_LOG_LEVEL is %q: use debug, info, warn or error", name)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format := os.Getenv("STEADFS_LOG_FORMAT"); format {
	case "", "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	default:
		return nil, fmt.Errorf("$STEADFS_LOG_FORMAT is %q: use text or json", format)
	}
}
