package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/config"
	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/local"
	"github.com/steadfs/steadfs/internal/mountpoint"
	"github.com/steadfs/steadfs/internal/survey"
	"github.com/steadfs/steadfs/internal/wire"
)

func init() { register(statusCommand) }

// clusterStatus is what status --json prints.
type clusterStatus struct {
	Nameservice string    `json:"nameservice"`
	Election    string    `json:"election"`
	Active      string    `json:"active"`
	Nodes       []nodeRow `json:"nodes"`
	// Storage is absent while no NameNode is active.
	Storage  *storageStatus `json:"storage,omitempty"`
	Warnings []string       `json:"warnings"`
}

type nodeRow struct {
	Name    string `json:"name"`
	Role    string `json:"role"`
	State   string `json:"state"`
	Pid     int64  `json:"pid"`
	Dir     string `json:"dir"`
	Host    string `json:"host,omitempty"`
	Epoch   uint64 `json:"epoch,omitempty"`
	Txid    uint64 `json:"txid,omitempty"`
	Problem string `json:"problem,omitempty"`
}

func statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status",
		GroupID: groupUse,
		Short:   "Show every daemon and mount, and what needs attention",
		Example: `  steadfs status
  steadfs status --json | jq '.nodes[] | select(.state == "active") | .pid'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			env, err := clientEnv(cmd)
			if err != nil {
				return err
			}
			status := surveyCluster(cmd.Context(), env)
			path, _ := configPath(cmd) // clientEnv has just read it
			if cluster, ok := local.Of(path); ok {
				// Without the records, the nodes' own answers still stand.
				processes, _ := cluster.Processes()
				status.addLocal(processes)
			}
			if asJSON {
				err = printJSON(cmd, status)
			} else {
				status.print(cmd.OutOrStdout())
			}
			if !slices.ContainsFunc(status.Nodes, func(n nodeRow) bool { return n.State != wire.StateDown }) {
				return fmt.Errorf("no node of %s answers: start the cluster with 'steadfs up MOUNTPOINT', or check the addresses in %s", status.Nameservice, path)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func surveyCluster(ctx context.Context, env daemon.Env) *clusterStatus {
	nodes := env.Config.Nodes()
	answers := survey.All(ctx, env.Endpoint(), nodes)
	s := &clusterStatus{Nameservice: env.Config.Nameservice, Election: env.Config.HA.Election, Nodes: nodeRows(answers), Warnings: []string{}}
	active := survey.Active(answers)
	if active == nil {
		s.Warnings = append(s.Warnings, "no NameNode is active, so calls wait")
		return s
	}
	s.Active = active.Name
	conn := env.Endpoint().Client(nodes[slices.Index(answers, active)].Address)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, survey.Patience)
	defer cancel()
	var sessions *wire.Sessions
	var sessionsErr error
	var asking sync.WaitGroup
	asking.Go(func() { sessions, sessionsErr = wire.ListSessions.Call(ctx, conn, &wire.Empty{}) })
	report, err := wire.Report.Call(ctx, conn, &wire.Empty{})
	asking.Wait()
	if err == nil {
		s.Storage = newStorageStatus(report)
		s.Warnings = append(s.Warnings, s.Storage.warnings()...)
	}
	if err = cmp.Or(err, sessionsErr); err != nil {
		s.Warnings = append(s.Warnings, fmt.Sprintf("%s is active but does not report on mounts and blocks (%v): check that most JournalNodes are up", s.Active, err))
	}
	s.Nodes = append(s.Nodes, mountRows(sessions.GetSessions())...)
	return s
}

func nodeRows(answers []*wire.NodeStatus) []nodeRow {
	rows := make([]nodeRow, len(answers))
	for i, n := range answers {
		rows[i] = nodeRow{Name: n.Name, Role: n.Role, State: n.State, Pid: n.Pid, Dir: n.Dir, Epoch: n.Epoch, Txid: n.Txid, Problem: n.Problem}
	}
	return rows
}

// mountRows lists each mount once: a dead mount's session outlives it, so one
// that has been mounted again has several.
func mountRows(sessions []*wire.SessionReport) []nodeRow {
	here, _ := os.Hostname()
	slices.SortFunc(sessions, func(a, b *wire.SessionReport) int { return cmp.Compare(a.Session, b.Session) })
	rows := map[string]nodeRow{}
	for _, s := range sessions {
		host, path := s.Info.GetHost(), string(s.Info.GetMountpoint())
		row := nodeRow{Name: mountpoint.NameOn(host, path), Role: config.RoleMount, State: wire.StateUp, Pid: s.Info.GetPid(), Dir: path, Host: host}
		if !s.Answered {
			if rows[row.Name].State == wire.StateUp || host == here && mountpoint.MountedType(path) == "" {
				continue
			}
			row.State, row.Pid, row.Problem = wire.StateDown, 0, fmt.Sprintf("silent for %d s", s.SilentMs/1000)
		}
		if path != "" {
			rows[row.Name] = row
		}
	}
	return slices.SortedFunc(maps.Values(rows), func(a, b nodeRow) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Dir, b.Dir)) })
}

// addLocal adds what only this machine knows: the pids of nodes that do not
// answer, and the mounts that no NameNode has listed.
func (s *clusterStatus) addLocal(processes []local.Process) {
	for _, p := range processes {
		i := slices.IndexFunc(s.Nodes, func(n nodeRow) bool { return n.Name == p.Name })
		if i < 0 && p.Role == config.RoleMount && mountpoint.MountedType(string(p.Mountpoint)) != "" {
			row := nodeRow{Name: p.Name, Role: p.Role, State: wire.StateUp, Pid: int64(p.Pid), Dir: string(p.Mountpoint)}
			if p.Pid == 0 || p.Frozen() {
				row.State, row.Problem = wire.StateDown, "its process has died"
			}
			i, s.Nodes = len(s.Nodes), append(s.Nodes, row)
		}
		if i >= 0 && s.Nodes[i].State == wire.StateDown {
			if s.Nodes[i].Pid = int64(p.Pid); p.Frozen() {
				s.Nodes[i].Problem = fmt.Sprintf("frozen: run 'kill -CONT %d'", p.Pid)
			}
		}
	}
}

func (s *clusterStatus) print(w io.Writer) {
	fmt.Fprintf(w, "Cluster %s, %s election\n\n", s.Nameservice, s.Election)
	printNodes(w, s.Nodes)
	fmt.Fprintln(w)
	if s.Storage != nil {
		fmt.Fprintln(w, s.Storage)
	}
	for _, warning := range s.Warnings {
		fmt.Fprintf(w, "Warning: %s\n", warning)
	}
}

func printNodes(w io.Writer, nodes []nodeRow) {
	here, _ := os.Hostname()
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tROLE\tSTATE\tPID\tDIR\t")
	for _, n := range nodes {
		pid, dir := "-", cmp.Or(n.Dir, "-")
		if n.Pid != 0 {
			pid = strconv.FormatInt(n.Pid, 10)
		}
		if n.Host != "" && n.Host != here {
			dir = n.Host + ":" + dir
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", n.Name, n.Role, n.State, pid, printable(dir), printable(n.Problem))
	}
	_ = table.Flush()
	for line := range strings.Lines(text.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

// printable quotes text that would upset a terminal or a table.
func printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
