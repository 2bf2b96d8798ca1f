// Command steadfs is the one binary: every daemon, the mount, the operator's
// tools and the test harness.
//
// The packages under internal only parse flags, wire other packages together and
// print. There is one for each audience, and cli has what they share.
package main

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/admin"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cluster"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/daemons"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/fs"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/harness"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/kubernetes"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/mount"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	stderr := supervisor.Stderr() // only the first call knows of the log
	stopProfile := profileIfAsked(stderr)
	code := steadfs.Run(ctx, mount.CommandLine(os.Args), os.Stdout, stderr)
	stopProfile()
	stop()
	os.Exit(code)
}

var steadfs = cli.Program{Commands: commands, Version: longVersion(), Amend: cluster.AsUnknown}

func commands() []*cobra.Command {
	return slices.Concat(admin.Commands(), cluster.Commands(), daemons.Commands(), fs.Commands(), harness.Commands(), kubernetes.Commands(), mount.Commands(),
		[]*cobra.Command{versionCommand(), manualCommand()})
}
