package cluster

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/web"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

// maxRows is how many nodes are listed before those that are well are folded.
const maxRows = 20

const red, green, yellow = 31, 32, 33

// verdictColours has the verdicts that are not red.
var verdictColours = map[overview.Verdict]int{overview.Safe: green, overview.Degraded: yellow, overview.Unknown: yellow}

// screen is where status prints.
type screen struct {
	out io.Writer
	all bool
	// rows is zero unless it is a terminal.
	rows int
}

func newScreen(out io.Writer, all bool) screen {
	rows, _ := cli.TerminalSize(out)
	return screen{out, all, rows}
}

func (s screen) show(c *overview.Cluster) error {
	_, err := io.WriteString(s.out, s.text(c))
	return err
}

func (s screen) refresh(c *overview.Cluster) error {
	return cli.Redraw(s.out, time.Now().Format(time.DateTime)+"\n"+s.text(c))
}

func (s screen) text(c *overview.Cluster) string {
	w, verdict := new(strings.Builder), strings.ToUpper(string(c.Verdict))
	if s.rows > 0 && os.Getenv("NO_COLOR") == "" {
		verdict = fmt.Sprintf("\x1b[1;%dm%s\x1b[0m", cmp.Or(verdictColours[c.Verdict], red), verdict)
	}
	fmt.Fprintf(w, "%s: %s\n", verdict, strings.ReplaceAll(cli.Printable(c.Summary), ". ", ".\n"))
	for _, warning := range c.Warnings {
		fmt.Fprintf(w, "Warning: %s\n", cli.Printable(warning))
	}
	for _, note := range c.Notes {
		fmt.Fprintf(w, "Note: %s\n", cli.Printable(note))
	}
	fmt.Fprintln(w)
	nodes := c.Nodes
	if !s.all && len(nodes) > maxRows {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(n overview.Node) bool {
			return (n.Role == config.RoleDataNode || n.Role == config.RoleMount) && !n.Down() && n.Problem == ""
		})
	}
	printNodes(w, nodes)
	if folded := len(c.Nodes) - len(nodes); folded > 0 {
		fmt.Fprintf(w, "%d more DataNodes and mounts are up; --all lists them\n", folded)
	}
	if printOffers(w, c.Offers); c.Storage != nil {
		s.printHolds(w, c.Storage)
	}
	fmt.Fprintf(w, "\nCluster %s, %s policy", c.Nameservice, c.Policy)
	if c.Election != config.ElectionNone {
		fmt.Fprintf(w, ", %s election", c.Election)
	}
	if i := slices.IndexFunc(c.Terms, func(t overview.Term) bool { return t.From != "" }); i >= 0 {
		fmt.Fprintf(w, "\nLast failover: from %s to %s, %s", cli.Printable(c.Terms[i].From), cli.Printable(c.Terms[i].NameNode), overview.Ago(c.Terms[i].Began))
	}
	if fmt.Fprintln(w); c.Storage != nil {
		fmt.Fprintln(w, c.Storage)
	}
	return w.String()
}

func printNodes(w io.Writer, nodes []overview.Node) {
	here, _ := os.Hostname()
	table := cli.NewTable(w)
	fmt.Fprintln(table, "NAME\tROLE\tSTATE\tPID\tDETAIL\tDIR")
	for _, n := range nodes {
		pid, dir := "-", cmp.Or(n.Dir, "-")
		if n.Pid != 0 {
			pid = strconv.FormatInt(n.Pid, 10)
		}
		if n.Host != "" && n.Host != here {
			dir = n.Host + ":" + dir
		} else if host, _, err := net.SplitHostPort(n.Address); err == nil && !web.Loopback(n.Address) {
			dir = host + ":" + n.Dir
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", cli.Printable(n.Name), n.Role, n.State, pid, nodeDetail(n), cli.Printable(dir))
	}
	_ = table.Flush()
}

func printOffers(w io.Writer, offers []overview.Offer) {
	if len(offers) == 0 {
		return
	}
	table := cli.NewTable(w)
	fmt.Fprintln(table, "\nOFFER\tSTATE\tGROUP\tMAX\tBACKUPS")
	for _, o := range offers {
		var backups []string
		for _, b := range o.Backups {
			backups = append(backups, b.Name+" "+b.State)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n", o.Host, o.State, cli.Printable(cmp.Or(o.Group, "-")), o.MaxBackups, cli.Printable(cmp.Or(strings.Join(backups, ", "), "-")))
	}
	_ = table.Flush()
}

func (s screen) printHolds(w io.Writer, storage *overview.Storage) {
	if len(storage.Holds) == 0 {
		return
	}
	if !s.all && len(storage.Holds) > maxRows/2 {
		fmt.Fprintf(w, "\n%d holds keep %s; --all lists them\n", len(storage.Holds), cli.SizeText(storage.HeldBytes()))
		return
	}
	table := cli.NewTable(w)
	fmt.Fprintln(table, "\nHOLD\tKEEPS\tUNTIL\tFOR")
	for _, h := range storage.Holds {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", h.ID, cli.SizeText(h.KeptBytes), h.Until.Format(time.DateTime+" MST"), cli.Printable(h.Label))
	}
	_ = table.Flush()
}

func nodeDetail(n overview.Node) string {
	switch {
	case n.Holds != nil && n.Holds.Drained:
		return "decommissioned"
	case n.InMaintenance():
		return "in maintenance"
	case n.Down():
	case n.Problem != "":
		return "unwell"
	case n.Holds != nil:
		return humanize.IBytes(uint64(n.Holds.FreeBytes)) + " free"
	case n.State == wire.StateActive:
		return fmt.Sprintf("epoch %d", n.Epoch)
	case n.Role == config.RoleNameNode || n.Role == config.RoleJournalNode:
		return fmt.Sprintf("lag %d", n.Lag)
	}
	return "-"
}
