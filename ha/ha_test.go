package ha_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// cluster is NameNodes that only take orders, with or without ZKFCs.
type cluster struct {
	testing.TB
	cfg     *config.Config
	network rpc.Network
	disk    disk.FS
	nodes   map[ids.Node]*hatest.NameNode
	admin   *ha.Admin
}

func newCluster(t testing.TB, cfg *config.Config, network rpc.Network, fs disk.FS) *cluster {
	c := &cluster{TB: t, cfg: cfg, network: network, disk: fs, nodes: map[ids.Node]*hatest.NameNode{}}
	for _, n := range cfg.NameNodes {
		c.start(n.Name)
	}
	c.admin = ha.NewAdmin(c.env(""))
	t.Cleanup(c.admin.Close)
	return c
}

func simulate(t *testing.T, nameNodes int, election string, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		cfg := hatest.Config(nameNodes)
		cfg.HA.Election = election
		test(newCluster(t, cfg, simnet.New().Host("host"), memdisk.New()))
	})
}

func (c *cluster) env(name ids.Node) daemon.Env {
	return daemon.Env{Config: c.cfg, Name: name, Network: c.network, Disk: c.disk, Log: hatest.Log(c).With("zkfc", name)}
}

func (c *cluster) start(name ids.Node) { c.nodes[name] = hatest.StartNameNode(c, c.env(name)) }

func (c *cluster) kill(name ids.Node) {
	c.nodes[name].Kill()
	delete(c.nodes, name)
}

func (c *cluster) startZKFC(name ids.Node) {
	hatest.Go(c, func(ctx context.Context) {
		if err := ha.Run(ctx, c.env(name)); err != nil {
			c.Error(err)
		}
	})
}

func (c *cluster) active() (names []ids.Node) {
	for _, n := range c.cfg.NameNodes {
		if node := c.nodes[n.Name]; node != nil && node.State().Active {
			names = append(names, n.Name)
		}
	}
	return names
}

func (c *cluster) wantActive(names ...ids.Node) {
	c.Helper()
	if diff := cmp.Diff(names, c.active()); diff != "" {
		c.Fatalf("active NameNodes (-want +got):\n%s", diff)
	}
}

func (c *cluster) awaitActive(name ids.Node) time.Duration {
	c.Helper()
	return hatest.Eventually(c, string(name)+" alone is active", func() bool { return cmp.Equal(c.active(), []ids.Node{name}) })
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) wantError(err error, part string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		c.Fatalf("got %v, want %q", err, part)
	}
}

func TestFileElection(t *testing.T) {
	simulate(t, 2, config.ElectionFile, func(c *cluster) {
		c.startZKFC("nn1")
		c.awaitActive("nn1")
		c.startZKFC("nn2")
		time.Sleep(10 * time.Second)
		c.wantActive("nn1")
		c.kill("nn1")
		if took := c.awaitActive("nn2"); took > 20*time.Millisecond {
			c.Fatalf("the failover took %s", took)
		}
		c.start("nn1")
		time.Sleep(time.Second)
		c.wantError(c.admin.Failover(c.Context(), "nn2", "nn1", ha.FailoverOptions{ForceFence: true}), "not supported with auto-failover")
		c.must(c.admin.Failover(c.Context(), "nn2", "nn1", ha.FailoverOptions{}))
		c.wantActive("nn1")
	})
}

func TestRunRefusesAtOnce(t *testing.T) {
	simulate(t, 2, config.ElectionFile, func(c *cluster) {
		c.startZKFC("nn1")
		c.awaitActive("nn1")
		c.wantError(ha.Run(c.Context(), c.env("nn1")), "is zkfc-nn1 already running?")
		c.wantError(ha.Run(c.Context(), c.env("nn9")), "use one of nn1, nn2")
		env := c.env("nn2")
		env.Config = hatest.Config(2)
		env.Config.Cluster = "other"
		c.wantError(ha.Run(c.Context(), env), "its own lock-dir")
		env.Config.HA.Election = config.ElectionManual
		c.wantError(ha.Run(c.Context(), env), "automatic failover is off")
	})
}

func TestNumbersRiseFromManualToAutomaticAndBack(t *testing.T) {
	simulate(t, 2, config.ElectionManual, func(c *cluster) {
		c.must(c.admin.TransitionToActive(c.Context(), "nn1", false))
		c.must(c.admin.Failover(c.Context(), "nn1", "nn2", ha.FailoverOptions{}))
		env := c.env("nn1")
		env.Config = hatest.Config(2)
		stop := hatest.Go(c, func(ctx context.Context) { _ = ha.Run(ctx, env) })
		c.awaitActive("nn1")
		stop()
		c.must(c.admin.Failover(c.Context(), "nn1", "nn2", ha.FailoverOptions{}))
		if state := c.nodes["nn2"].State(); !state.Active || state.Election != 4 {
			c.Fatal(state)
		}
	})
}

func TestManualTransitions(t *testing.T) {
	simulate(t, 2, config.ElectionManual, func(c *cluster) {
		ctx := c.Context()
		c.nodes["nn1"].SetProblem("its disk is full")
		c.wantError(c.admin.CheckHealth(ctx, "nn1"), "its disk is full")
		c.wantError(c.admin.TransitionToActive(ctx, "nn1", false), "its disk is full")
		c.must(c.admin.TransitionToActive(ctx, "nn1", true))
		c.wantError(c.admin.TransitionToActive(ctx, "nn2", false), "nn1 is already active")
		c.wantActive("nn1")
		c.must(c.admin.TransitionToStandby(ctx, "nn1"))
		c.wantActive()
		c.must(c.admin.TransitionToActive(ctx, "nn2", false))
		c.wantActive("nn2")
		c.nodes["nn1"].SetFrozen(true)
		c.wantError(c.admin.TransitionToActive(ctx, "nn1", true), "no answer from nn1:1")
	})
}

func TestManualFailoverGuards(t *testing.T) {
	simulate(t, 3, config.ElectionManual, func(c *cluster) {
		failover := func(from, to ids.Node) error { return c.admin.Failover(c.Context(), from, to, ha.FailoverOptions{}) }
		c.must(c.admin.TransitionToActive(c.Context(), "nn1", false))
		c.wantError(failover("nn1", "nn1"), "to itself")
		c.wantError(failover("nn1", "nn9"), "no NameNode named")
		c.wantError(failover("nn2", "nn1"), "to an active service")
		c.wantError(failover("nn2", "nn3"), "nn1 is already active")
		c.nodes["nn2"].SetProblem("its disk is full")
		c.wantError(failover("nn1", "nn2"), "its disk is full")
		c.kill("nn3")
		c.wantError(failover("nn1", "nn3"), "not responding")
		if state := c.nodes["nn1"].State(); !state.Active || state.Election != 1 {
			c.Fatalf("a refusal disturbed nn1: %v", state)
		}
		c.must(c.admin.Failover(c.Context(), "nn1", "nn2", ha.FailoverOptions{ForceActive: true}))
		c.wantActive("nn2")
	})
}

func TestManualFailoverFailsBack(t *testing.T) {
	simulate(t, 2, config.ElectionManual, func(c *cluster) {
		c.must(c.admin.TransitionToActive(c.Context(), "nn1", false))
		c.nodes["nn2"].RefusePromotion(errors.New("recovery failed"))
		c.wantError(c.admin.Failover(c.Context(), "nn1", "nn2", ha.FailoverOptions{}), "nn1 is active again")
		c.wantActive("nn1")
	})
}

func TestManualFailoverFromAFrozenActive(t *testing.T) {
	simulate(t, 2, config.ElectionManual, func(c *cluster) {
		c.must(c.admin.TransitionToActive(c.Context(), "nn1", false))
		c.nodes["nn1"].SetFrozen(true)
		c.cfg.HA.Fencing = []string{"sshfence"} // with no key
		c.wantError(c.admin.Failover(c.Context(), "nn1", "nn2", ha.FailoverOptions{}), "cannot fence nn1")
		c.wantActive("nn1")
		c.cfg.HA.Fencing = []string{"epoch"}
		start := time.Now()
		c.must(c.admin.Failover(c.Context(), "nn1", "nn2", ha.FailoverOptions{}))
		if took := time.Since(start); took > 400*time.Millisecond || !c.nodes["nn2"].State().Active {
			c.Fatalf("after %s: %v", took, c.nodes["nn2"].State())
		}
	})
}
