package backups_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/ha/internal/backups"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// cluster has nn1 active and nn2 standing by. dn1 shares nn1's machine, dn2 only
// its rack, and dn3 neither. Each offers one backup.
type cluster struct {
	*testing.T
	cfg  *config.Config
	net  *simnet.Net
	disk *memdisk.Disk
	// broken makes each backup exit once it has made its directory.
	broken  atomic.Bool
	endTerm func()

	mu        sync.Mutex
	processes map[ids.Node]*process
	launched  []ids.Node
}

func story(t *testing.T, configure func(*config.Config), tell func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, cfg: hatest.Config(2), net: simnet.New(), disk: memdisk.New(), processes: map[ids.Node]*process{}}
		for i, machine := range []string{"nn1", "b", "c"} {
			name := fmt.Sprint("dn", i+1)
			c.cfg.DataNodes = append(c.cfg.DataNodes, config.DataNode{
				Name: ids.Node(name), Address: machine + ":9", Dirs: []string{"/" + name}, Rack: fmt.Sprint("rack", i/2), Offer: config.Offer{MaxBackups: 1},
			})
		}
		configure(c.cfg)
		for _, n := range c.cfg.NameNodes {
			c.startNameNode(n)
		}
		c.lead("nn1", true)
		for _, h := range c.cfg.Hosts() {
			hatest.Go(t, func(ctx context.Context) { backups.Serve(ctx, c.env(h.Name, h.Address), h, c.launch) })
		}
		c.endTerm = hatest.Go(t, func(ctx context.Context) { backups.KeepStandbys(ctx, c.env("nn1", "nn1:1")) })
		c.after(time.Minute)
		c.wantLaunched()
		tell(c)
	})
}

func asItIs(*config.Config) {}

func (c *cluster) env(name ids.Node, address string) daemon.Env {
	return daemon.Env{Config: c.cfg, Name: name, Network: c.net.Host(config.Machine(address)), Disk: c.disk, Log: hatest.Log(c)}
}

func (c *cluster) after(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// process is a daemon that only answers.
type process struct {
	nameNode *hatest.NameNode
	end      func()
	ended    atomic.Bool
}

func (p *process) Stop(time.Duration) {
	if !p.ended.Swap(true) {
		p.end()
	}
}

func (p *process) Exited() bool {
	if p.nameNode != nil && p.nameNode.Retired.Load() {
		p.Stop(0)
	}
	return p.ended.Load()
}

func (*process) Failure() error { return errors.New("it is broken") }

func (c *cluster) start(n config.Node) *process {
	env, p := c.env(n.Name, n.Address), new(process)
	if n.Role == config.RoleNameNode {
		p.nameNode = hatest.StartNameNode(c, env)
		p.nameNode.Txid.Store(1)
		p.end = p.nameNode.Kill
	} else if listener, err := env.Network.Listen(n.Address); err == nil {
		server := env.Endpoint().Server(env.Log)
		wire.Status.Handle(server, func(context.Context, *wire.Empty) (*wire.NodeStatus, error) {
			return &wire.NodeStatus{Role: n.Role, State: wire.StateUp}, nil
		})
		p.end = hatest.Go(c, func(ctx context.Context) { server.Serve(ctx, listener) })
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.processes[n.Name] = p
	return p
}

func (c *cluster) startNameNode(n config.NameNode) {
	c.start(n.Node())
	c.start(n.ZKFC())
}

func (c *cluster) launch(_ context.Context, n config.Node) (backups.Process, error) {
	if n.Role != config.RoleNameNode {
		return c.start(n), nil
	}
	lock, err := disk.Claim(c.disk, n.Dir, disk.Identity{Format: 1, Cluster: c.cfg.Cluster, Role: n.Role, Node: n.Name})
	if err != nil {
		return nil, err
	}
	p := c.start(n)
	if c.broken.Load() {
		p.Stop(0)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.launched = append(c.launched, n.Name)
	return p, lock.Close()
}

func (c *cluster) process(name ids.Node) *process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.processes[name]
}

func (c *cluster) kill(name ids.Node) {
	if name == "nn1" {
		c.endTerm()
	}
	c.process(name).Stop(0)
	c.process("zkfc-" + name).Stop(0)
}

func (c *cluster) lead(name ids.Node, active bool) {
	c.process(name).nameNode.Change(func(s *wire.NameNodeState) { s.Leading, s.Active = active, active })
}

// wantLaunched checks the backups that were started since it was last called.
func (c *cluster) wantLaunched(names ...ids.Node) {
	c.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if diff := cmp.Diff(names, c.launched); diff != "" {
		c.Fatalf("started (-want +got):\n%s", diff)
	}
	c.launched = nil
}

// wantKept checks which backups have a directory.
func (c *cluster) wantKept(names ...string) {
	c.Helper()
	var kept []string
	for _, h := range c.cfg.Hosts() {
		here, _ := c.disk.List(h.Dir)
		kept = append(kept, here...)
	}
	if diff := cmp.Diff(names, kept, cmpopts.EquateEmpty()); diff != "" {
		c.Fatalf("directories (-want +got):\n%s", diff)
	}
}

func TestABackupComesAfterTheDelayAndGoesWhenTheOriginalReturns(t *testing.T) {
	story(t, asItIs, func(c *cluster) {
		delay := c.cfg.HA.BackupDelay.Duration
		c.kill("nn2")
		c.after(delay - time.Second)
		c.wantLaunched()
		c.after(time.Minute)
		c.wantLaunched("dn3-backup1")

		c.lead("nn1", false)
		c.lead("dn3-backup1", true)
		c.startNameNode(c.cfg.NameNodes[1])
		hatest.Go(c, func(ctx context.Context) { backups.KeepStandbys(ctx, c.env("dn3-backup1", "c:1")) })
		c.after(4 * delay)
		c.wantKept("dn3-backup1")

		c.lead("dn3-backup1", false)
		c.lead("nn1", true)
		c.after(2 * delay)
		c.wantKept()
		c.wantLaunched()
		if !c.process("dn3-backup1").Exited() || !c.process("zkfc-dn3-backup1").Exited() || c.process("nn2").Exited() {
			c.Error("the wrong processes are left")
		}
	})
}

func TestTheFarthestWillingHostIsAsked(t *testing.T) {
	for name, c := range map[string]struct {
		configure func(*config.Config)
		want      []ids.Node
	}{
		"by default":       {asItIs, []ids.Node{"dn3-backup1"}},
		"excluded node":    {func(cfg *config.Config) { cfg.HA.BackupExclude = []string{"dn3"} }, []ids.Node{"dn2-backup1"}},
		"excluded machine": {func(cfg *config.Config) { cfg.HA.BackupExclude = []string{"b", "c"} }, []ids.Node{"dn1-backup1"}},
		"all excluded":     {func(cfg *config.Config) { cfg.HA.BackupExclude = []string{"nn1", "b", "c"} }, nil},
		"group":            {func(cfg *config.Config) { cfg.HA.BackupGroup, cfg.DataNodes[1].Group = "red", "red" }, []ids.Node{"dn2-backup1"}},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, c.configure, func(cluster *cluster) {
				cluster.kill("nn2")
				cluster.after(time.Minute)
				cluster.wantLaunched(c.want...)
			})
		})
	}
}

func TestAHostDeclines(t *testing.T) {
	story(t, asItIs, func(c *cluster) {
		conn := c.env("nn1", "nn1:1").Endpoint().Client(c.cfg.Hosts()[0].Address)
		defer conn.Close()
		for _, step := range []struct {
			request *wire.BackupRequest
			want    error
		}{
			{&wire.BackupRequest{Group: "red"}, errs.NotPermitted},
			{&wire.BackupRequest{Count: 1}, errs.Stale},
			{&wire.BackupRequest{}, nil},
			{&wire.BackupRequest{}, errs.Stale},
			{&wire.BackupRequest{Count: 1}, errs.Overloaded},
		} {
			if _, err := wire.HostBackup.Call(c.Context(), conn, step.request); !errors.Is(err, step.want) {
				c.Errorf("%v: got %v, want %v", step.request, err, step.want)
			}
		}
		c.wantLaunched("dn1-backup1")
	})
}

func TestFailedStartsLeaveNothingAndAreRetriedAsConfigured(t *testing.T) {
	story(t, func(cfg *config.Config) { cfg.HA.BackupRetries = 2 }, func(c *cluster) {
		round := []ids.Node{"dn3-backup1", "dn2-backup1", "dn1-backup1"}
		c.broken.Store(true)
		c.kill("nn2")
		c.after(c.cfg.HA.BackupDelay.Duration + c.cfg.HA.BackupRetryInterval.Duration - time.Second)
		c.wantLaunched(round...)
		c.after(time.Minute)
		c.wantLaunched(slices.Concat(round, round)...)
		c.wantKept()
	})
}

func TestABackupThatMayHoldTheOnlyStateIsStartedAgain(t *testing.T) {
	story(t, asItIs, func(c *cluster) {
		c.kill("nn2")
		c.after(time.Minute)
		c.wantLaunched("dn3-backup1")
		c.kill("nn1")
		c.kill("dn3-backup1")
		c.after(time.Minute)
		c.wantLaunched("dn3-backup1")
		c.wantKept("dn3-backup1")
	})
}

func TestABackupOutlivesTheActiveThatItWasCatchingUpWith(t *testing.T) {
	for _, fails := range []bool{false, true} {
		story(t, asItIs, func(c *cluster) {
			c.process("nn1").nameNode.Txid.Store(100)
			c.kill("nn2")
			c.after(c.cfg.HA.BackupDelay.Duration + 5*time.Second)
			c.wantLaunched("dn3-backup1")
			if c.process("zkfc-dn3-backup1") != nil {
				c.Fatal("it stands for election before it has caught up")
			}
			c.kill("nn1")
			if fails {
				c.process("dn3-backup1").Stop(0)
			}
			c.after(time.Minute)
			c.wantKept("dn3-backup1")
			if c.process("zkfc-dn3-backup1") == nil {
				c.Error("it does not stand for election")
			}
		})
	}
}
