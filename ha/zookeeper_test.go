package ha_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/testkit/zkserver"
	"github.com/steadfs/steadfs/internal/testkit/zkserver/zktest"
)

// onLoopback returns a ready cluster in which nn1 is active. With no servers it elects by file.
func onLoopback(t testing.TB, servers []string) *cluster {
	var ports local.Ports
	t.Cleanup(ports.Close)
	cfg := hatest.Config(2)
	// Long enough that a busy machine causes no failover of its own.
	cfg.HA.SessionTimeout.Duration, cfg.HA.HealthTimeout.Duration = time.Minute, time.Minute
	if cfg.HA.LockDir = t.TempDir(); servers != nil {
		cfg.HA.Election, cfg.HA.ZooKeeper, cfg.HA.ZooKeeperAuth = config.ElectionZooKeeper, servers, "steadfs:test"
	}
	for i := range cfg.NameNodes {
		for _, address := range []*string{&cfg.NameNodes[i].Address, &cfg.NameNodes[i].ZKFCAddress} {
			var err error
			if *address, err = ports.Next(); err != nil {
				t.Fatal(err)
			}
		}
	}
	c := newCluster(t, cfg, rpc.TCP{}, disk.OS{})
	c.must(ha.Probe(t.Context(), cfg))
	c.startZKFC("nn1")
	c.awaitActive("nn1")
	c.startZKFC("nn2")
	c.awaitReady(true)
	return c
}

func (c *cluster) awaitReady(ready bool) {
	c.Helper()
	for _, n := range c.cfg.Nodes() {
		if n.Role == config.RoleZKFC {
			hatest.Eventually(c, fmt.Sprintf("%s has ready = %t", n.Name, ready), func() bool {
				status := survey.Ask(c.Context(), c.cfg.Endpoint(c.network), n)
				return status.Pid != 0 && status.Ready == ready
			})
		}
	}
}

// crash kills the active, and starts it again once the other has taken over.
func (c *cluster) crash() (took time.Duration) {
	c.Helper()
	old := c.active()[0]
	start := time.Now()
	c.kill(old)
	c.awaitActive(map[ids.Node]ids.Node{"nn1": "nn2", "nn2": "nn1"}[old])
	took = time.Since(start)
	c.start(old)
	c.awaitReady(true)
	return took
}

// rideOut checks that the active's ZKFC gets its lock back after a fault, and that the active never notices.
func (c *cluster) rideOut(fault func()) {
	c.Helper()
	name := c.active()[0]
	before := c.nodes[name].State()
	fault()
	hatest.Eventually(c, "the lock is taken again", func() bool { return c.nodes[name].State().Election > before.Election })
	c.awaitReady(true)
	if after := c.nodes[name].State(); !after.Active || after.Epoch != before.Epoch {
		c.Fatalf("%s went from %v to %v", name, before, after)
	}
}

func TestEnsemble(t *testing.T) {
	ensemble := zktest.StartEnsemble(t)
	if mode := ensemble.Servers[3].Mode(t.Context()); mode != zkserver.Observer {
		t.Fatalf("the last server is %q", mode)
	}
	c := onLoopback(t, ensemble.Addresses())
	c.crash()
	c.must(c.admin.Failover(t.Context(), "nn2", "nn1", ha.FailoverOptions{}))
	c.wantActive("nn1")

	c.rideOut(func() {
		_, err := ha.FormatZK(t.Context(), c.env(""), true)
		c.must(err)
	})
	c.rideOut(func() { ensemble.Leader(t.Context()).Kill() })
	c.crash()
	c.rideOut(func() {
		ensemble.Kill()
		c.awaitReady(false)
		c.wantError(ha.Probe(t.Context(), c.cfg), "cannot reach ZooKeeper")
		c.wantActive("nn2")
		c.must(ensemble.Restart(t.Context()))
	})
	c.crash()
}

func TestElectionThroughAnObserverWithAFrozenFirstServer(t *testing.T) {
	ensemble := zktest.StartEnsemble(t)
	follower := ensemble.Servers[slices.IndexFunc(ensemble.Servers, func(s *zkserver.Server) bool { return s.Mode(t.Context()) == zkserver.Follower })]
	follower.Freeze()
	onLoopback(t, []string{follower.Address, ensemble.Servers[3].Address}).crash()
}

// BenchmarkFailover measures from the active's crash to the standby's promotion,
// which is the ZKFCs' share of a stall.
func BenchmarkFailover(b *testing.B) {
	for name, servers := range map[string]func(*testing.B) []string{
		"file":      func(*testing.B) []string { return nil },
		"zookeeper": func(b *testing.B) []string { return zktest.Start(b).Addresses() },
	} {
		b.Run(name, func(b *testing.B) {
			c := onLoopback(b, servers(b))
			var times []time.Duration
			for b.Loop() {
				times = append(times, c.crash())
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(times[len(times)-1].Seconds()*1000, "worst-ms")
		})
	}
}
