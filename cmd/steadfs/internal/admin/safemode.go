package admin

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func safeModeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "safemode enter|leave|get|wait",
		Short:     "Stop or allow changes, repair and deletion",
		Example:   "  steadfs admin safemode enter",
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		ValidArgs: []string{"enter", "leave", "forceExit", "get", "wait"},
		RunE:      operate(safeMode),
	}
	cli.AddForceFlag(cmd, "leave without asking, although that deletes blocks which the namespace does not know")
	return cmd
}

func safeMode(ctx context.Context, o *operator, args []string) (err error) {
	switch args[0] {
	case "enter":
		_, err = wire.SetSafeMode.Call(ctx, o, &wire.SafeModeRequest{On: true})
	case "forceExit": // HDFS's name for leave -force
		if err = o.cmd.Flags().Set("force", "true"); err == nil {
			err = leaveSafeMode(ctx, o)
		}
	case "leave":
		err = leaveSafeMode(ctx, o)
	}
	if err != nil {
		return err
	}
	r, err := o.AwaitReport(ctx, func(r *wire.ClusterReport) (bool, error) { return args[0] != "wait" || r.SafeMode == "", nil })
	if err != nil {
		return err
	}
	if r.SafeMode == "" {
		fmt.Fprintln(o.out, "Safe mode is OFF")
	} else {
		fmt.Fprintf(o.out, "Safe mode is ON\n(%s)\n", r.SafeMode)
	}
	return nil
}

func leaveSafeMode(ctx context.Context, o *operator) error {
	r, err := o.AwaitReport(ctx, func(r *wire.ClusterReport) (bool, error) { return r.Doubt == nil || !r.Counting, nil })
	if err != nil {
		return err
	}
	request := &wire.SafeModeRequest{Discard: r.Doubt.GetShards() > 0 || len(r.Doubt.GetUnheard()) > 0}
	if request.Discard {
		if err := cli.Consent(o.cmd, describeDoubt(r.Doubt)); err != nil {
			return err
		}
	}
	_, err = wire.SetSafeMode.Call(ctx, o, request)
	return err
}

func describeDoubt(d *wire.Doubt) string {
	said := fmt.Sprintf("Leaving safe mode deletes %d blocks, with %s of shards, that the DataNodes hold and this namespace does not know.", d.Blocks, cli.SizeText(d.Bytes))
	if len(d.Unheard) > 0 {
		said += fmt.Sprintf("\nIt also deletes any such blocks on %s, whose disks have not been heard from.", cli.Printable(strings.Join(d.Unheard, ", ")))
	}
	if d.Restored {
		return said + "\nThey were written after the backup. A later backup, or the old directories of the NameNodes and JournalNodes, could still recover them."
	}
	return said + "\nThe namespace is blank or old, so they may be the only copy of your files. To recover them, put back the directories of the NameNodes and JournalNodes, or see 'steadfs admin restore'."
}
