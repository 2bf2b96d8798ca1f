package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func configCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "config",
		GroupID: cli.GroupOperate,
		Short:   "Read and change cluster-wide settings, with no restart",
		Long:    "A setting that is set here wins over every config file, and a config file over the default.",
		Example: `  steadfs config get
  steadfs config set storage.dead-after 10m`,
	}
	cmd.AddCommand(configGetCommand(), configSetCommand(), configUnsetCommand(), configHistoryCommand())
	return cmd
}

// settingArgs checks a KEY and a VALUE, as far as they are given, before the cluster is asked.
func settingArgs(count cobra.PositionalArgs) cobra.PositionalArgs {
	return cobra.MatchAll(count, func(_ *cobra.Command, args []string) (err error) {
		switch len(args) {
		case 1:
			err = config.CheckSettingKey(args[0])
		case 2:
			_, err = config.ParseSetting(args[0], args[1])
		}
		return err
	})
}

type settingRow struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	// From is "cluster", "file" or "default".
	From string `json:"from"`
}

func newSettingRow(cfg *config.Config, key string) settingRow {
	row := settingRow{key, cfg.Setting(key), "default"}
	if cfg.Roster().GetSettings()[key] != "" {
		row.From = "cluster"
	} else if cfg.Written(key) {
		row.From = "file"
	}
	return row
}

func configGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "get [KEY]", Short: "Print a setting's value, or every setting and where its value comes from",
		Example: "  steadfs config get storage.repair-rate", Args: settingArgs(cobra.MaximumNArgs(1)),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = onRoster(func(ctx context.Context, c *changing, keys []string) error {
		cfg, err := c.Current(ctx)
		if err != nil {
			return err
		}
		var rows []settingRow
		for _, key := range config.SettingKeys() {
			if len(keys) == 0 || keys[0] == key {
				rows = append(rows, newSettingRow(cfg, key))
			}
		}
		if *asJSON {
			return cli.PrintJSON(cmd, rows)
		}
		if len(keys) > 0 {
			c.Say(rows[0].Value)
			return nil
		}
		table := cli.NewTable(c.out)
		fmt.Fprintln(table, "KEY\tVALUE\tFROM")
		for _, r := range rows {
			fmt.Fprintf(table, "%s\t%s\t%s\n", r.Key, r.Value, r.From)
		}
		return table.Flush()
	})
	return cmd
}

func configSetCommand() *cobra.Command {
	return &cobra.Command{
		Use: "set KEY VALUE", Short: "Change a setting on every node at once",
		Example: "  steadfs config set storage.repair-rate 400MiB", Args: settingArgs(cobra.ExactArgs(2)),
		RunE: onRoster(func(ctx context.Context, c *changing, args []string) error {
			err := c.Set(ctx, args[0], args[1])
			if err == nil {
				c.Say(fmt.Sprintf("%s is %s on every node", args[0], c.Env.Config.Current().Setting(args[0])))
			}
			return err
		}),
	}
}

func configUnsetCommand() *cobra.Command {
	return &cobra.Command{
		Use: "unset KEY", Short: "Leave a setting to the config files again",
		Example: "  steadfs config unset storage.repair-rate", Args: settingArgs(cobra.ExactArgs(1)),
		RunE: onRoster(func(ctx context.Context, c *changing, args []string) error {
			err := c.Set(ctx, args[0], "")
			if err == nil {
				c.Say(fmt.Sprintf("%s follows each node's config file again; by this one it is %s", args[0], c.Env.Config.Current().Setting(args[0])))
			}
			return err
		}),
	}
}

type amendmentRow struct {
	At          time.Time `json:"at"`
	Certificate string    `json:"certificate"`
	By          string    `json:"by"`
	Key         string    `json:"key"`
	Before      string    `json:"before"`
	After       string    `json:"after"`
}

func configHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history [KEY]", Short: "List who changed which setting or member, and when",
		Example: "  steadfs config history storage.dead-after", Args: settingArgs(cobra.MaximumNArgs(1)),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = onRoster(func(ctx context.Context, c *changing, keys []string) error {
		history, err := wire.ListAmendments.Call(ctx, c.Active, new(wire.Empty))
		if err != nil {
			return err
		}
		rows := []amendmentRow{}
		for _, a := range history.Amendments {
			if len(keys) == 0 || slices.Contains(keys, a.Key) {
				rows = append(rows, amendmentRow{a.At.Value().UTC(), a.Certificate, a.By, a.Key, a.Before, a.After})
			}
		}
		if *asJSON {
			return cli.PrintJSON(cmd, rows)
		}
		table := cli.NewTable(c.out)
		fmt.Fprintln(table, "WHEN\tCERTIFICATE\tBY\tWHAT\tBEFORE\tAFTER")
		for _, r := range rows {
			fmt.Fprint(table, r.At.Format(time.RFC3339))
			for _, text := range []string{r.Certificate, cmp.Or(r.By, "the active"), r.Key, r.Before, r.After} {
				fmt.Fprint(table, "\t", cli.Printable(cmp.Or(text, "-")))
			}
			fmt.Fprintln(table)
		}
		return table.Flush()
	})
	return cmd
}
