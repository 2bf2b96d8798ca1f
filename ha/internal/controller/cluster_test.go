package controller_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/ha/internal/controller"
	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// cluster is NameNodes and their controllers, on simulated time.
type cluster struct {
	*testing.T
	cfg      *config.Config
	net      *simnet.Net
	election *hatest.Election
	nodes    map[ids.Node]*hatest.NameNode
	stopZKFC map[ids.Node]func()
}

// story runs a test on a settled cluster in which nn1 is active under election 1.
func story(t *testing.T, nameNodes int, tell func(c *cluster), fencing ...string) {
	storyWith(t, nameNodes, func(ha *config.HA) {
		if fencing != nil {
			ha.Fencing = fencing
		}
	}, tell)
}

func storyWith(t *testing.T, nameNodes int, configure func(*config.HA), tell func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t, hatest.Config(nameNodes), simnet.New(), &hatest.Election{}, map[ids.Node]*hatest.NameNode{}, map[ids.Node]func(){}}
		configure(&c.cfg.HA)
		for _, n := range c.cfg.NameNodes {
			c.startNameNode(n.Name)
			c.startZKFC(n.Name)
			c.after(time.Second)
		}
		c.wantActive("nn1")
		c.wantState("nn1", 1, "nn1")
		tell(c)
	})
}

func (c *cluster) env(name ids.Node) daemon.Env {
	return daemon.Env{Config: c.cfg, Name: name, Network: c.net.Host(string(name)), Log: hatest.Log(c).With("zkfc", name)}
}

func (c *cluster) startNameNode(name ids.Node) { c.nodes[name] = hatest.StartNameNode(c, c.env(name)) }

func (c *cluster) kill(name ids.Node) {
	c.nodes[name].Kill()
	delete(c.nodes, name)
}

func (c *cluster) startZKFC(name ids.Node) {
	listener, err := c.net.Host(string(name)).Listen(string(name) + ":2")
	if err != nil {
		c.Fatal(err)
	}
	zkfc := controller.New(c.env(name), c.election.Join(name))
	c.stopZKFC[name] = hatest.Go(c, func(ctx context.Context) { zkfc.Serve(ctx, listener) })
}

// crashZKFC ends a controller and lets it tell the election nothing.
func (c *cluster) crashZKFC(name ids.Node) {
	c.election.Disconnect(name)
	c.stopZKFC[name]()
	c.election.Disconnect()
}

func (c *cluster) after(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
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

// wantUndisturbed checks that nn1 has never stopped being active.
func (c *cluster) wantUndisturbed() {
	c.Helper()
	c.wantActive("nn1")
	if epoch := c.nodes["nn1"].State().Epoch; epoch != 1 {
		c.Fatalf("nn1 was promoted again, under epoch %d", epoch)
	}
}

func (c *cluster) wantState(holder ids.Node, number ids.Election, breadcrumb ids.Node) {
	c.Helper()
	if diff := cmp.Diff(election.State{Holder: holder, Number: number, Breadcrumb: breadcrumb}, c.election.State()); diff != "" {
		c.Fatalf("the election (-want +got):\n%s", diff)
	}
}

// wantProblem checks a ZKFC's status; "" is for a ready one.
func (c *cluster) wantProblem(name ids.Node, want string) {
	c.Helper()
	conn := c.env("operator").Endpoint().Client(string(name) + ":2")
	defer conn.Close()
	status, err := wire.Status.Call(c.Context(), conn, &wire.Empty{})
	if err != nil || status.Name != "zkfc-"+string(name) || !strings.Contains(status.Problem, want) || status.Ready != (want == "") {
		c.Fatalf("got %v, %v; want the problem %q", status, err, want)
	}
}

func (c *cluster) handOver(to ids.Node) error {
	conn := c.env("operator").Endpoint().Client(string(to) + ":2")
	defer conn.Close()
	_, err := controller.Failover.Call(c.Context(), conn, &wire.Empty{})
	return err
}

func (c *cluster) transition(name ids.Node, active bool, number uint64) error {
	conn := c.env("operator").Endpoint().Client(string(name) + ":1")
	defer conn.Close()
	_, err := wire.Transition.Call(c.Context(), conn, &wire.TransitionRequest{Active: active, Election: number})
	return err
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}
