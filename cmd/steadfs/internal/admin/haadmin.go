package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// exitHAAdmin is the exit code of HDFS's haadmin for any failure.
const exitHAAdmin = 255

// haadmin is one run of a subcommand.
type haadmin struct {
	*ha.Admin
	cmd   *cobra.Command
	cfg   *config.Config
	names []ids.Node
}

func haadminCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "haadmin",
		GroupID: cli.GroupOperate,
		Short:   "See which NameNode is active, and fail over",
		Example: `  steadfs haadmin -getAllServiceState
  steadfs haadmin -failover nn1 nn2`,
	}
	cmd.PersistentFlags().String("ns", "", "refuse unless the config file describes this `NAMESERVICE`")
	add := func(use, example, short string, names int, failed string, run func(haadmin) error) *cobra.Command {
		sub := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(names)}
		sub.Example = "  steadfs haadmin -" + sub.Name() + example
		sub.RunE = func(cmd *cobra.Command, args []string) error { return runHAAdmin(cmd, args, failed, run) }
		cmd.AddCommand(sub)
		return sub
	}
	const failed = "Operation failed"
	add("getServiceState NAME", " nn1", "Print active or standby", 1, failed, haadmin.getServiceState)
	add("getAllServiceState", "", "Print every NameNode's address and state", 0, failed, haadmin.getAllServiceState)
	add("checkHealth NAME", " nn1", "Exit 0 if a NameNode is fit to be active", 1, "Health check failed", haadmin.checkHealth)
	failover := add("failover FROM TO", " nn1 nn2", "Hand the active role from one NameNode to another", 2, "Failover failed", haadmin.failover)
	failover.Flags().Bool("forcefence", false, "with no election, fence FROM even if it steps down")
	failover.Flags().Bool("forceactive", false, "with no election, promote TO even if it is unhealthy")
	toActive := add("transitionToActive NAME", " nn1", "Promote a NameNode, fencing nobody", 1, failed, haadmin.transitionToActive)
	toActive.Flags().Bool("forceactive", false, "promote it even if it is unhealthy or another is active")
	toStandby := add("transitionToStandby NAME", " nn1", "Demote a NameNode", 1, failed, haadmin.transitionToStandby)
	for _, sub := range []*cobra.Command{toActive, toStandby} {
		sub.Flags().Bool("forcemanual", false, "go around the election, after asking; running ZKFCs undo the change")
	}
	return cmd
}

// runHAAdmin reports a failure as HDFS does, with no command name before it.
func runHAAdmin(cmd *cobra.Command, args []string, failed string, run func(haadmin) error) error {
	err := withHAAdmin(cmd, args, run)
	if err == nil {
		return nil
	}
	if errors.Is(err, errs.Invalid) {
		failed = "Illegal argument"
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s: %v\n", failed, err)
	return cli.ExitWith(exitHAAdmin, nil)
}

func withHAAdmin(cmd *cobra.Command, args []string, run func(haadmin) error) error {
	env, err := cli.ClientEnv(cmd)
	if err != nil {
		return err
	}
	if ns := cmd.Flag("ns").Value.String(); ns != "" && ns != env.Config.Nameservice {
		return errs.Invalid.Errorf("the config file describes the nameservice %q, not %q: name another with --config", env.Config.Nameservice, ns)
	}
	env.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	h := haadmin{Admin: ha.NewAdmin(env), cmd: cmd, cfg: env.Config}
	defer h.Close()
	for _, arg := range args {
		h.names = append(h.names, ids.Node(arg))
	}
	return run(h)
}

func (h haadmin) flag(name string) bool { return h.cmd.Flag(name).Value.String() == "true" }

func (h haadmin) getServiceState() error {
	state, err := h.State(h.cmd.Context(), h.names[0])
	if err == nil {
		fmt.Fprintln(h.cmd.OutOrStdout(), state)
	}
	return err
}

func (h haadmin) getAllServiceState() error {
	members := h.cfg.Members()
	states := make([]string, len(members))
	var asking sync.WaitGroup
	for i, n := range members {
		asking.Go(func() {
			var err error
			if states[i], err = h.State(h.cmd.Context(), n.Name); err != nil && n.Host == "" { // a place for a backup is usually vacant
				states[i] = "Failed to connect: " + err.Error()
			}
		})
	}
	asking.Wait()
	for i, n := range members {
		if states[i] != "" {
			fmt.Fprintf(h.cmd.OutOrStdout(), "%-50s %s\n", n.Address, states[i])
		}
	}
	return nil
}

func (h haadmin) checkHealth() error { return h.CheckHealth(h.cmd.Context(), h.names[0]) }

func (h haadmin) failover() error {
	from, to := h.names[0], h.names[1]
	err := h.Failover(h.cmd.Context(), from, to, ha.FailoverOptions{ForceFence: h.flag("forcefence"), ForceActive: h.flag("forceactive")})
	switch {
	case err != nil:
	case h.Automatic():
		fmt.Fprintf(h.cmd.OutOrStdout(), "Failover to %s successful\n", to)
	default:
		fmt.Fprintf(h.cmd.OutOrStdout(), "Failover from %s to %s successful\n", from, to)
	}
	return err
}

func (h haadmin) transitionToActive() error {
	if err := h.allowManual(); err != nil {
		return err
	}
	return h.TransitionToActive(h.cmd.Context(), h.names[0], h.flag("forceactive"))
}

func (h haadmin) transitionToStandby() error {
	if err := h.allowManual(); err != nil {
		return err
	}
	return h.TransitionToStandby(h.cmd.Context(), h.names[0])
}

func (h haadmin) allowManual() error {
	switch {
	case !h.Automatic():
	case !h.flag("forcemanual"):
		return fmt.Errorf("Automatic failover is enabled for %s. Refusing to manually manage HA state: use -failover, or add --forcemanual", h.cfg.Nameservice) //nolint:staticcheck // HDFS's words
	case !cli.AskYesNo(h.cmd, "--forcemanual goes around the election, and running ZKFCs will undo the change. Continue?"):
		return errors.New("aborted: answer Y to go on")
	}
	return nil
}
