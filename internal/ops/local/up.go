package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

// UpOptions say what Up should bring about.
type UpOptions struct {
	// Mountpoint is from mountpoint.Resolve.
	Mountpoint string
	// DataNodes is the least number of DataNodes; zero leaves it as it is.
	DataNodes int
	// NameNodes and JournalNodes are for a new cluster; zero is the default.
	NameNodes, JournalNodes int
	// ZooKeeper, if nil, leaves the election as it is; if empty, picks the file lock.
	ZooKeeper []string
	// Policy is a new cluster's HA policy, which an old one must have; "" is for any.
	Policy string
	// Backups, unless nil, is how many backups each DataNode offers to carry.
	Backups   *int
	NoRestart bool
	// CheckElection fails if the config's election cannot be reached.
	CheckElection func(context.Context, *config.Config) error
}

// UpResult is what Up did.
type UpResult struct {
	Config  *config.Config
	Created bool
	// WasRunning means that some of the cluster was running already.
	WasRunning bool
	// Started names the processes that Up started.
	Started []string
	// Nodes are the daemons' last answers.
	Nodes []*wire.NodeStatus
	// Notes are things that the user should know, one a line.
	Notes []string
	// Failed names the daemons that Up started and that are not running, and says why.
	// The cluster serves without them.
	Failed error
}

// gateWait covers the longest that another Up or Down holds the gate.
const gateWait = startLimit + 30*time.Second

// Up creates the cluster if need be, starts whatever is not running, and waits
// until it serves. If it cannot get that far, it stops what it started.
func (c Cluster) Up(ctx context.Context, o UpOptions) (*UpResult, error) {
	if err := c.preflight(ctx, o); err != nil {
		return nil, err
	}
	if err := disk.MakeDir(disk.OS{}, c.Dir); err != nil {
		return nil, fmt.Errorf("cannot keep a cluster there (%w): give --dir a directory that you can write to", err)
	}
	waiting, cancel := context.WithTimeout(ctx, gateWait)
	defer cancel()
	gate, err := c.enterGate(waiting)
	if err != nil {
		return nil, err
	}
	defer func() { _ = gate.Close() }()
	var ports Ports
	defer ports.Close()
	result := new(UpResult)
	if err := c.configure(ctx, o, &ports, result); err != nil {
		return nil, err
	}
	s := c.newStarter(gate, o.Mountpoint, result)
	if err = s.run(ctx); err == nil {
		err = c.setSupervision(gate, !o.NoRestart)
	}
	if err != nil {
		return nil, errors.Join(err, s.undo())
	}
	return result, nil
}

// preflight finds bad input before anything is written.
func (c Cluster) preflight(ctx context.Context, o UpOptions) error {
	running, err := c.running()
	cfg := config.Default()
	if !exists(c.ConfigPath()) {
		cfg.Nameservice = "local-new" // the default may be another cluster's in ZooKeeper
		GrowDataNodes(cfg, cmp.Or(o.DataNodes, defaultShape.DataNodes))
		SetPolicy(cfg, o.Policy)
		err = c.checkUnused(o.Mountpoint)
	} else if err == nil {
		cfg, err = config.Load(c.ConfigPath())
	}
	if err == nil {
		err = checkPolicy(cfg, o)
	}
	if err != nil {
		return err
	}
	if _, ours := running[mountpoint.Name(o.Mountpoint)]; !ours {
		if strings.HasPrefix(resolveExisting(c.Dir)+"/", o.Mountpoint+"/") {
			return fmt.Errorf("the mount at %s would hide the cluster's own directory: give --dir one outside it", o.Mountpoint)
		}
		if err := mountpoint.Prepare(o.Mountpoint); err != nil {
			return err
		}
	}
	// A cluster with a NameNode running may well be serving without ZooKeeper.
	serving := slices.ContainsFunc(cfg.Members(), func(n config.NameNode) bool { return running[string(n.Name)].Pid != 0 })
	if setElection(cfg, o.ZooKeeper); cfg.HA.Election == config.ElectionZooKeeper && !serving {
		return o.CheckElection(ctx, cfg)
	}
	return nil
}

// configure brings the config file into line with o and with the free ports.
func (c Cluster) configure(ctx context.Context, o UpOptions, ports *Ports, r *UpResult) error {
	if !exists(c.ConfigPath()) {
		cfg, err := NewConfig(Shape{o.NameNodes, o.JournalNodes, o.DataNodes}, ports)
		if err != nil {
			return err
		}
		SetPolicy(cfg, o.Policy)
		setElection(cfg, o.ZooKeeper)
		setOffers(cfg, o.Backups)
		if err := ports.Assign(cfg); err != nil {
			return err
		}
		r.Created = true
		r.Config, err = c.Create(cfg)
		return err
	}
	cfg, err := c.open()
	if err != nil {
		return err
	}
	lost, err := c.lostPorts(ctx, cfg)
	if err != nil {
		return err
	}
	if r.WasRunning, err = c.checkLiveChange(cfg, o, lost); err != nil {
		return err
	}
	if o.DataNodes != 0 && o.DataNodes < len(cfg.DataNodes) {
		r.Notes = append(r.Notes, fmt.Sprintf("keeping all %d DataNodes, as they may hold data: 'steadfs member remove' drains one", len(cfg.DataNodes)))
	}
	for _, n := range lost {
		r.Notes = append(r.Notes, fmt.Sprintf("%s has a new port, as something else has taken %s", n.Name, n.Address))
	}
	if err := c.amend(cfg.Roster(), o, lost, r.WasRunning, ports); err != nil {
		return err
	}
	r.Config, err = c.open()
	return err
}

// checkLiveChange refuses changes that running processes would not learn of.
func (c Cluster) checkLiveChange(cfg *config.Config, o UpOptions, lost []config.Node) (live bool, err error) {
	running, err := c.running()
	for _, p := range running {
		live = live || p.Role != roleSupervisor && p.Role != roleConsole
	}
	if !live {
		return false, err
	}
	wanted := *cfg
	if setElection(&wanted, o.ZooKeeper); wanted.HA.Election != cfg.HA.Election || !slices.Equal(wanted.HA.ZooKeeper, cfg.HA.ZooKeeper) {
		return true, errors.New("the election cannot change while the cluster runs: run 'steadfs down' first")
	}
	if o.Backups != nil && (slices.ContainsFunc(cfg.DataNodes, func(n config.DataNode) bool { return n.MaxBackups != *o.Backups }) ||
		*o.Backups > 0 && o.DataNodes > len(cfg.DataNodes)) {
		return true, errors.New("the offers of backups cannot change while the cluster runs: run 'steadfs down' first")
	}
	for _, n := range lost {
		// Only a DataNode tells the others where it is.
		if n.Role != config.RoleDataNode {
			return true, fmt.Errorf("something else has taken %s, where the running nodes expect %s: stop it, or run 'steadfs down' and then 'steadfs up' to pick a new port", n.Address, n.Name)
		}
	}
	return true, nil
}

func (c Cluster) amend(roster *wire.Roster, o UpOptions, lost []config.Node, live bool, ports *Ports) error {
	running, err := c.running()
	if err != nil {
		return err
	}
	var noPort error
	err = config.Edit(c.ConfigPath(), func(cfg *config.Config) {
		cfg.ListMembers(roster) // so that any member can be given a new port
		setElection(cfg, o.ZooKeeper)
		GrowDataNodes(cfg, o.DataNodes)
		offers, used := offerPorts(cfg), usedBy(cfg)
		// No node needs another's web address, and a link must not lead its token to a stranger.
		for _, n := range cfg.Nodes() {
			if _, alive := running[string(n.Name)]; !alive && n.WebAddress != "" && supervisor.Taken(n.WebAddress) {
				lost = append(lost, config.Node{Address: n.WebAddress})
			}
		}
		for _, address := range addresses(cfg) {
			if slices.ContainsFunc(lost, func(n config.Node) bool { return n.Address == *address }) {
				*address = ""
			}
		}
		if noPort = ports.assignNodes(cfg, used); noPort != nil {
			return
		}
		// An offer stays where running nodes look for its backups, even if its DataNode has moved.
		for i, n := range cfg.DataNodes {
			if offers[i] == 0 || !live && anyTaken(offers[i], n.Ports()) {
				cfg.DataNodes[i].PortOffset = 0
			} else {
				cfg.DataNodes[i].PortOffset = offers[i] - portOf(n.Address)
			}
		}
		setOffers(cfg, o.Backups)
		noPort = ports.assignOffers(cfg)
	})
	if noPort != nil {
		return noPort
	}
	return err
}

// setSupervision starts or stops the supervisor.
func (c Cluster) setSupervision(gate *os.File, on bool) error {
	running, err := c.running()
	if err != nil {
		return err
	}
	current, found := running[roleSupervisor]
	if found && (!on || current.Frozen()) {
		if _, err := stop([]Process{current}, 0); err != nil {
			return err
		}
		found = false
	}
	if !on || found {
		return nil
	}
	child, err := c.start(job{name: roleSupervisor, args: []string{"supervise", "--dir", c.Dir}}, gate)
	for deadline := time.Now().Add(startLimit); err == nil; time.Sleep(pollInterval) {
		switch running, err = c.running(); {
		case running[roleSupervisor].Pid != 0:
			return nil
		case child.Exited():
			err = child.Failure()
		case time.Now().After(deadline):
			child.Signal(os.Kill)
			err = fmt.Errorf("it is not running after %s", startLimit)
		}
	}
	return fmt.Errorf("the supervisor cannot start: %w", err)
}
