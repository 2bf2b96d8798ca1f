package doctor

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/version"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

func (p Patient) cluster(ctx context.Context) []Finding {
	nodes, answers, _ := survey.Cluster(ctx, p.Env.Endpoint(), p.Env.Config)
	all := slices.Concat(p.reachability(ctx, nodes, answers), versions(answers))
	if i := slices.Index(answers, survey.Active(answers)); i >= 0 {
		all = append(all, p.space(ctx, nodes[i].Address)...)
	}
	return all
}

func (p Patient) reachability(ctx context.Context, nodes []config.Node, answers []*wire.NodeStatus) []Finding {
	f := findings{check: "nodes"}
	reasons := make([]string, len(nodes))
	var asking sync.WaitGroup
	for i, n := range answers {
		if exit, _ := survey.LastExit(answers, n.Name); n.State == wire.StateDown && exit != "" {
			reasons[i] = "it stopped: " + exit
		} else if n.State == wire.StateDown {
			asking.Go(func() { reasons[i] = p.whyDown(ctx, nodes[i].Address, n.Problem) })
		} else if n.Problem != "" {
			f.add(Warning, "%s: %s", n.Name, n.Problem)
		}
	}
	asking.Wait()
	// Nodes that share a problem, as when this host's certificate is refused, share a line.
	var problems []string
	names := map[string][]string{}
	for i, reason := range reasons {
		if reason == "" {
			continue
		}
		if names[reason] == nil {
			problems = append(problems, reason)
		}
		names[reason] = append(names[reason], answers[i].Name+" ("+nodes[i].Address+")")
	}
	for _, problem := range problems {
		f.add(Failure, "cannot reach %s: %s", strings.Join(names[problem], ", "), problem)
	}
	active := survey.Active(answers)
	if active == nil && len(problems) == 0 {
		f.add(Failure, "no NameNode is active: cure what else is listed, or see 'steadfs haadmin -getAllServiceState'")
	}
	return f.orWell("all %d daemons answer, and %s is active", len(nodes), active.GetName())
}

// whyDown tells trouble on the way to a node from trouble with the node.
func (p Patient) whyDown(ctx context.Context, address, problem string) string {
	ctx, cancel := context.WithTimeout(ctx, survey.Patience)
	defer cancel()
	conn, err := p.Env.Network.Dial(ctx, address)
	if err == nil {
		_ = conn.Close()
		return "the port is open, but: " + strings.ReplaceAll(problem, address, "it")
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return "nothing listens there: start 'steadfs node' on that host, or read its log with 'journalctl -u steadfs'"
	}
	if _, unknown := errors.AsType[*net.DNSError](err); unknown {
		return "the name does not resolve: add it to DNS or /etc/hosts"
	}
	return "the host does not answer: check that it is up, and that no firewall blocks the port"
}

func versions(answers []*wire.NodeStatus) []Finding {
	f := findings{check: "versions"}
	answered := 0
	for _, n := range answers {
		if n.State == wire.StateDown {
			continue
		}
		if answered++; n.Version != version.Number {
			f.add(Warning, "%s runs %s and this is %s: install one version everywhere, then restart one host at a time", n.Name, n.Version, version.Number)
		}
	}
	return f.orWell("this binary and %d daemons run %s", answered, version.Number)
}

func (p Patient) space(ctx context.Context, active string) []Finding {
	f := findings{check: "space"}
	ctx, cancel := context.WithTimeout(ctx, survey.Patience)
	defer cancel()
	conn := p.Env.Endpoint().Client(active)
	defer conn.Close()
	report, err := wire.Report.Call(ctx, conn, &wire.Empty{})
	if err != nil {
		f.add(Warning, "the active NameNode gives no report (%v): check that most JournalNodes are up", err)
	}
	least, short := int64(0), false
	for _, n := range report.GetDatanodes() {
		if n.Trouble != "" {
			f.add(Failure, "%s cannot serve its shards: %s", n.Name, n.Trouble)
		} else if n.State != wire.DataNodeLive {
			f.add(Warning, "the active NameNode does not hear from %s: check that it runs, and can reach %s", n.Name, active)
		} else if level := spaceLevel(n.Capacity, n.Free); level != OK {
			f.add(level, "%s has %s free of %s: %s", n.Name, size(n.Free), size(n.Capacity), overview.MakeRoom)
			short = true
		} else if least == 0 || n.Free < least {
			least = n.Free
		}
	}
	if report == nil {
		return f.all
	}
	storage := overview.NewStorage(report)
	if advice := storage.HoldsAdvice(); short && advice != "" && !storage.Full { // or data names them
		f.add(Warning, "%s", advice)
	}
	return append(f.orWell("every DataNode has %s or more free", size(least)), data(storage)...)
}

// data gives status's advice, lest a cluster whose daemons all answer seem well.
func data(s *overview.Storage) []Finding {
	f, level := findings{check: "data"}, Warning
	if s.MissingBlocks > 0 || s.Full || s.Doubt != nil && !s.Doubt.Restored {
		level = Failure
	}
	for _, warning := range s.Warnings() {
		f.add(level, "%s", warning)
	}
	return f.orWell("no block is known to be degraded, and writes are taken")
}

func (p Patient) zooKeeper(ctx context.Context) []Finding {
	ha := p.Env.Config.HA
	if ha.Election != config.ElectionZooKeeper {
		return nil
	}
	servers, bundle := ha.ZooKeeper.Servers(), p.Env.Config.Security.Credentials
	granted, open, failures := make([]time.Duration, len(servers)), make([]bool, len(servers)), make([]error, len(servers))
	var asking sync.WaitGroup
	for i, server := range servers {
		asking.Go(func() { granted[i], open[i], failures[i] = p.ProbeZooKeeper(ctx, p.Env, server) })
	}
	asking.Wait()
	f := findings{check: "zookeeper"}
	// One server is enough, for it serves only with a quorum.
	ifAway := Failure
	if slices.Contains(failures, nil) {
		ifAway = Warning
	}
	if slices.Contains(open, true) && bundle != "" {
		f.add(Warning, "whoever reaches ZooKeeper can change this cluster's znodes: once every server is upgraded, run 'steadfs zkfc -formatZK -force' on one")
	}
	onlyMounts := bundle != "" && credentials.At(bundle).Certificate().Role != credentials.Node
	asked := ha.SessionTimeout.Truncate(time.Millisecond)
	for i, server := range servers {
		switch {
		case onlyMounts && (errors.Is(failures[i], errs.Denied) || errors.Is(failures[i], errs.Untrusted)):
			return f.orWell("not checked, as only the servers need ZooKeeper's credentials")
		case failures[i] != nil:
			f.add(ifAway, "%v", failures[i])
		case granted[i] > asked:
			f.add(Warning, "%s grants a timeout of %s, not %s, which delays a failover that has to wait for it: set tickTime=%d in its zoo.cfg", server, granted[i], asked, asked.Milliseconds()/4)
		case granted[i] < asked:
			f.add(Warning, "%s grants a timeout of %s, not %s: set maxSessionTimeout=%d in its zoo.cfg", server, granted[i], asked, asked.Milliseconds())
		}
	}
	return f.orWell("every server grants the timeout of %s", asked)
}
