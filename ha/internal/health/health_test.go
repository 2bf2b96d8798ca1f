package health_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/ha/internal/health"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// answers is a NameNode that gives the answers put in, over a connection that never breaks.
type answers chan *wire.NameNodeState

func (a answers) Call(ctx context.Context, _ string, _, reply proto.Message) error {
	select {
	case answer := <-a:
		proto.Merge(reply, answer)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestARestartBetweenProbesIsABreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := make(answers)
		monitor := health.NewMonitor(node, time.Second)
		hatest.Go(t, func(ctx context.Context) { monitor.Run(ctx, func(health.Report) {}) })
		var breaks []int
		for i, incarnation := range []uint64{7, 7, 8, 8} {
			node <- &wire.NameNodeState{Version: uint64(i + 1), Incarnation: incarnation}
			synctest.Wait()
			breaks = append(breaks, monitor.Report().Breaks)
		}
		if diff := cmp.Diff([]int{0, 0, 1, 1}, breaks); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestFiveStates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := daemon.Env{Config: hatest.Config(1), Name: "nn1", Network: simnet.New().Host("nn1"), Log: hatest.Log(t)}
		node := hatest.StartNameNode(t, env)
		node.Change(func(s *wire.NameNodeState) { s.Starting, s.Problem, s.Election = true, "catching up", 7 })
		conn := env.Endpoint().Client("nn1:1")
		t.Cleanup(conn.Close)
		monitor := health.NewMonitor(conn, 1200*time.Millisecond)
		if !monitor.Report().Pending() {
			t.Fatal("it has an opinion before its first probe")
		}
		var announced atomic.Value
		hatest.Go(t, func(ctx context.Context) { monitor.Run(ctx, func(r health.Report) { announced.Store(r.State) }) })
		expect := func(after time.Duration, state health.State, silent bool) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			r := monitor.Report()
			if diff := cmp.Diff([]any{state, state, silent, 7}, []any{r.State, announced.Load(), r.Silent, int(r.Election)}); diff != "" {
				t.Fatal(diff)
			}
		}
		expect(0, health.Initializing, false)
		node.Change(func(s *wire.NameNodeState) { s.Starting, s.Problem = false, "" })
		expect(0, health.Healthy, false)
		node.SetProblem("its disk is full")
		expect(0, health.Unhealthy, false)
		node.SetProblem("")
		expect(0, health.Healthy, false)
		node.SetFrozen(true)
		expect(1200*time.Millisecond, health.Healthy, false)
		expect(pace.Beat+time.Millisecond, health.NotResponding, true)
		node.SetFrozen(false)
		expect(50*time.Millisecond, health.Healthy, false)
		node.Kill()
		expect(0, health.NotResponding, false)

		env.Config = hatest.Config(1)
		env.Config.Cluster = "other"
		hatest.StartNameNode(t, env)
		expect(50*time.Millisecond, health.MonitorFailed, false)
	})
}
