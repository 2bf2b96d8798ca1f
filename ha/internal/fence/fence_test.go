package fence_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/ha/internal/fence"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(listenVariable); address != "" {
		listenUntilKilled(address)
	}
	goleak.VerifyTestMain(m)
}

// setUp returns nn1 as a target that is not running, and moves to an empty directory.
func setUp(t *testing.T, methods ...string) (daemon.Env, fence.Target) {
	t.Chdir(t.TempDir())
	env := daemon.Env{Config: hatest.Config(2), Name: "nn1", Network: simnet.New().Host("nn1"), Log: hatest.Log(t)}
	env.Config.HA.Fencing, env.Config.HA.HealthTimeout.Duration = methods, time.Minute
	conn := env.Endpoint().Client("nn1:1")
	t.Cleanup(conn.Close)
	return env, fence.Target{NameNode: env.Config.NameNodes[0], Conn: conn}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want %q", err, part)
		}
	}
}

func wantOutput(t *testing.T, want string) {
	t.Helper()
	got, _ := os.ReadFile("out")
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Fatal(diff)
	}
}

func TestMethodsRunOnlyIfAskingFails(t *testing.T) {
	env, target := setUp(t, "shell(echo fenced >>out)")
	node := hatest.StartNameNode(t, env)
	node.Change(func(s *wire.NameNodeState) { s.Leading, s.Active, s.Election = true, true, 5 })
	if err := fence.Depose(t.Context(), env, target, 4); !errors.Is(err, errs.Fenced) || !node.State().Active {
		t.Fatalf("an outdated winner: %v, %v", err, node.State())
	}
	if err := fence.Depose(t.Context(), env, target, 6); err != nil || node.State().Active {
		t.Fatalf("%v, %v", err, node.State())
	}
	wantOutput(t, "")

	target.Force = true
	must(t, fence.Depose(t.Context(), env, target, 7))
	wantOutput(t, "fenced\n")

	node.SetFrozen(true)
	target.Force, target.Silent = false, true
	must(t, fence.Depose(t.Context(), env, target, 8))
	wantOutput(t, "fenced\nfenced\n")
}

func TestMethodsRunInOrderUntilOneSucceeds(t *testing.T) {
	env, target := setUp(t, "shell(echo 1 >>out; false; echo never >>out)", "shell((echo 2) >>out)", "shell(echo 3 >>out)")
	must(t, fence.Depose(t.Context(), env, target, 1))
	wantOutput(t, "1\n2\n")
}

func TestFailureNamesEveryMethodAndIsBounded(t *testing.T) {
	env, target := setUp(t, "shell(seq 100000; echo no power switch >&2; exit 3)", "sshfence")
	err := fence.Depose(t.Context(), env, target, 1)
	wantError(t, err, "cannot fence nn1", "shell: exit status 3", "no power switch", "sshfence: it needs a key")
	if len(err.Error()) > 2000 {
		t.Fatalf("the error has %d bytes", len(err.Error()))
	}
}

func TestShellGetsItsTargetAsText(t *testing.T) {
	env, target := setUp(t, `shell(echo "$target_host|$target_port|$target_address|$target_nameserviceid|$target_namenodeid" >out)`)
	target.NameNode = config.NameNode{Name: "nn1", Address: "it's$HOME:8020"}
	must(t, fence.Depose(t.Context(), env, target, 1))
	wantOutput(t, "it's$HOME|8020|it's$HOME:8020|steadfs|nn1\n")
}

func TestShellIsKilledWithItsChildrenAtTheTimeout(t *testing.T) {
	env, target := setUp(t, "shell(sleep 60 & echo $! >out; wait)")
	env.Config.HA.FenceTimeout.Duration = 2 * time.Second
	wantError(t, fence.Depose(t.Context(), env, target, 1), "fence-timeout of 2s")
	pid, err := os.ReadFile("out")
	must(t, err)
	hatest.Eventually(t, "the child is gone", func() bool {
		stat, err := os.ReadFile(filepath.Join("/proc", strings.TrimSpace(string(pid)), "stat"))
		return err != nil || strings.Contains(string(stat), ") Z")
	})
}
