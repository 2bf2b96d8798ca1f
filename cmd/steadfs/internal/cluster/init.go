package cluster

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/deploy"
)

// initResult is what init --json prints.
type initResult struct {
	Nameservice string     `json:"nameservice"`
	Dir         string     `json:"dir"`
	Layout      string     `json:"layout"`
	Hosts       []initHost `json:"hosts"`
}

type initHost struct {
	Host  string   `json:"host"`
	Dir   string   `json:"dir"`
	Nodes []string `json:"nodes"`
}

func initCommand() *cobra.Command {
	var plan deploy.Plan
	var out string
	var asJSON, here bool
	cmd := &cobra.Command{
		Use:     "init HOST HOST HOST...",
		GroupID: cli.GroupOperate,
		Short:   "Write the config file and credentials of a cluster on several machines",
		Long: `Lays a cluster out on three or more hosts. The first get the NameNodes and
JournalNodes, and every host a DataNode. It contacts no host and replaces no file.

With --here it sets this machine up as the first host, and prints the command with
which each other joins. Without, it writes for each host a directory to copy to its
/etc/steadfs, and the certificate authority goes to none.`,
		Example: `  steadfs init --here host1 host2 host3
  steadfs init host1 host2 host3 --zookeeper host1,host2,host3
  steadfs init a b c d e --zookeeper zk1:2181 --nameservice prod --clients web1,web2 \
    --disks /data/1/steadfs,/data/2/steadfs`,
		RunE: func(cmd *cobra.Command, args []string) error {
			plan.Servers, plan.Clients, plan.ZooKeeper = hostList(args), hostList(plan.Clients), hostList(plan.ZooKeeper)
			ownZooKeeper := here && len(plan.ZooKeeper) == 0
			if ownZooKeeper {
				plan.ZooKeeper = deploy.OwnZooKeeper(plan.Servers)
			}
			cfg, err := plan.Config(ids.Cluster(strings.ToLower(rand.Text())))
			if err != nil {
				return cli.ExitWith(cli.ExitUsage, err)
			}
			if here {
				return found(cmd, plan, cfg, ownZooKeeper)
			}
			out = filepath.Clean(cmp.Or(out, plan.Nameservice))
			if err := plan.Write(out, cfg); err != nil {
				return err
			}
			result := newInitResult(plan, cfg, out)
			if asJSON {
				return cli.PrintJSON(cmd, result)
			}
			result.print(cmd.OutOrStdout(), cfg)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar((*[]string)(&plan.ZooKeeper), "zookeeper", nil, "the ZooKeeper servers, as `HOST:PORT,...[/CHROOT]`; the port may be left out for 2181")
	flags.BoolVar(&plan.ZooKeeperTLS, "zookeeper-tls", false, "speak TLS to ZooKeeper")
	flags.StringVar(&plan.Nameservice, "nameservice", config.Default().Nameservice, "the cluster's `NAME`")
	flags.StringSliceVar(&plan.Clients, "clients", nil, "more `HOST,...` that only mount")
	flags.StringVar(&out, "out", "", "the new `DIR` to write (default the nameservice)")
	flags.StringVar(&plan.DataDir, "data-dir", "/var/lib/steadfs", "the `DIR` in which each host keeps its nodes' data")
	flags.StringSliceVar(&plan.Disks, "disks", nil, "each DataNode's `DIR,...`, one on each disk (default one in --data-dir)")
	flags.StringVar(&plan.Layout, "layout", "", "the `LAYOUT` of data (default replication, RS-3-2 from 5 hosts, RS-6-3 from 10)")
	flags.IntVar(&plan.Port, "port", 7400, "the first `PORT` of the 14 that each host keeps for the cluster")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.BoolVar(&here, "here", false, "set up and start this machine, the first host; without --zookeeper the servers run that too")
	cmd.MarkFlagsMutuallyExclusive("here", "out")
	cmd.MarkFlagsMutuallyExclusive("here", "json")
	return cmd
}

// hostList takes hosts apart at commas as well as spaces.
func hostList(words []string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(words, " "), ",", " "))
}

func newInitResult(plan deploy.Plan, cfg *config.Config, out string) initResult {
	r := initResult{Nameservice: cfg.Nameservice, Dir: out, Layout: cfg.Storage.Layout.PolicyName()}
	nodes := map[string][]string{}
	for _, n := range cfg.Nodes() {
		host, _, _ := net.SplitHostPort(n.Address)
		nodes[host] = append(nodes[host], string(n.Name))
	}
	for _, host := range slices.Concat(plan.Servers, plan.Clients) {
		r.Hosts = append(r.Hosts, initHost{host, deploy.HostDir(out, host), append([]string{}, nodes[host]...)})
	}
	return r
}

func (r initResult) print(w io.Writer, cfg *config.Config) {
	fmt.Fprintf(w, "Wrote the cluster %s to %s. Keep that directory private: it holds the certificate authority.\n\n", r.Nameservice, cli.Printable(r.Dir))
	table := cli.NewTable(w)
	fmt.Fprintln(table, "HOST\tRUNS")
	for _, h := range r.Hosts {
		fmt.Fprintf(table, "%s\t%s\n", h.Host, cmp.Or(strings.Join(h.Nodes, " "), "only mounts"))
	}
	_ = table.Flush()
	fmt.Fprintf(w, "\nThe layout is %s. %s\n\n", r.Layout, deploy.Describe(cfg.Storage.Layout.Layout))
	fmt.Fprintf(w, "Copy, for each host:    scp -rp %s/* root@%s:/etc/steadfs/\n", cli.ShellWord(r.Hosts[0].Dir), r.Hosts[0].Host)
	fmt.Fprintln(w, "Start, on each server:  systemctl enable --now steadfs    # or: steadfs node")
	fmt.Fprintf(w, "Mount, on any host:     mount -t steadfs %s MOUNTPOINT\n", r.Nameservice)
}
