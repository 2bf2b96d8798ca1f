package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/harness"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// daemonCommand returns the command, named for role, that runs one daemon in
// the foreground. A caller may add flags and wrap RunE.
func daemonCommand(role, short, example string, run func(context.Context, daemon.Env) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:     role,
		GroupID: groupDaemons,
		Short:   short,
		Example: example,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			env, err := daemonEnv(cmd, role)
			if err != nil {
				return err
			}
			nodes := env.Config.PossibleNodes()
			node := nodes[slices.IndexFunc(nodes, func(n config.Node) bool { return n.Role == role && n.Entry == env.Name })]
			env.Log = env.Log.With("daemon", node.Name)
			leave, err := enlist(cmd, local.Record{Name: string(node.Name), Role: role})
			if err != nil {
				return err
			}
			defer leave()
			defer dumpStacksOnSignal(cmd.ErrOrStderr())()
			defer serveWeb(cmd.Context(), env, node)()
			return run(cmd.Context(), env)
		},
	}
	cmd.Flags().String("name", "", "the node's `NAME` in the config file; optional if it has only one")
	return cmd
}

// enlist lets up and down find this process, if its cluster is a local one.
func enlist(cmd *cobra.Command, r local.Record) (leave func(), err error) {
	path, err := configPath(cmd)
	if cluster, ok := local.Of(path); ok {
		shareProcessors(r.Role)
		return cluster.Enlist(r)
	}
	return func() {}, err
}

// dumpStacksOnSignal writes every goroutine's stack to log at each SIGUSR2.
func dumpStacksOnSignal(log io.Writer) (stop func()) {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR2)
	go func() {
		for range asked {
			var stacks bytes.Buffer // one write, so that log lines do not split it
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			_, _ = stacks.WriteTo(log)
		}
	}()
	return func() {
		signal.Stop(asked)
		close(asked)
	}
}

// clientEnv is the world of a command that is not a node of the cluster.
func clientEnv(cmd *cobra.Command) (daemon.Env, error) {
	cfg, err := loadConfig(cmd)
	if err == nil {
		err = cfg.CheckCredentials()
	}
	if err != nil {
		return daemon.Env{}, err
	}
	log, err := newLog(cmd.ErrOrStderr())
	if err != nil {
		return daemon.Env{}, err
	}
	reload := func() (*config.Config, error) { return loadConfig(cmd) }
	return daemon.Env{Config: cfg, Reload: reload, Network: harness.Network(), Disk: disk.OS{}, Log: log}, nil
}

// daemonEnv is the world of the node that a daemonCommand's --name picks.
func daemonEnv(cmd *cobra.Command, role string) (daemon.Env, error) {
	env, err := clientEnv(cmd)
	if err != nil {
		return env, err
	}
	if env.Name, err = pickNode(env.Config, role, cmd.Flag("name").Value.String()); err != nil {
		return env, err
	}
	// A hosted backup's directory comes and goes.
	if slices.ContainsFunc(env.Config.Nodes(), func(n config.Node) bool { return n.Entry == env.Name }) {
		path, _ := configPath(cmd) // clientEnv has just read it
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
	case len(names) == 0:
		return "", fmt.Errorf("the config file has no %s: add one", role)
	case name != "":
		return "", fmt.Errorf("the config file has no %s named %q: use --name with one of %s", role, name, strings.Join(names, ", "))
	case len(names) > 1:
		return "", fmt.Errorf("say which %s to run: use --name with one of %s", role, strings.Join(names, ", "))
	}
	return ids.Node(names[0]), nil
}
