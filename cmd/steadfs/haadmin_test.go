package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata"
)

// haCluster is a config file of two NameNodes and three JournalNodes.
type haCluster struct {
	*testing.T
	path string
	cfg  *config.Config
}

// newHACluster takes the lines of the [ha] table.
func newHACluster(t *testing.T, ha string) haCluster {
	var ports local.Ports
	t.Cleanup(ports.Close)
	next := func() string {
		address, err := ports.Next()
		if err != nil {
			t.Fatal(err)
		}
		return address
	}
	text := "version = 1\ncluster-id = 'test'\nnameservice = 'ns1'\n[ha]\nhealth-timeout = '30s'\nsession-timeout = '30s'\n" + ha + "\n"
	for _, name := range []string{"nn1", "nn2"} {
		text += fmt.Sprintf("[[namenode]]\nname = %q\ndir = %[1]q\naddress = %q\nzkfc-address = %q\n", name, next(), next())
	}
	for _, name := range []string{"jn1", "jn2", "jn3"} {
		text += fmt.Sprintf("[[journalnode]]\nname = %q\ndir = %[1]q\naddress = %q\n", name, next())
	}
	c := haCluster{T: t, path: filepath.Join(t.TempDir(), "steadfs.toml")}
	err := os.WriteFile(c.path, []byte(text), 0o600)
	if err == nil {
		c.cfg, err = config.Load(c.path)
	}
	if err == nil {
		err = credentials.Provide(t.TempDir(), c.cfg.Security.Credentials, c.cfg.Cluster)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (c haCluster) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	c.Cleanup(stop)
	return stop
}

// serve runs the NameNodes and JournalNodes, and returns how to stop each.
func (c haCluster) serve() map[string]func() {
	daemons := map[string]func(context.Context, daemon.Env) error{
		config.RoleJournalNode: journal.RunNode,
		config.RoleNameNode:    func(ctx context.Context, env daemon.Env) error { return metadata.Run(ctx, env) },
	}
	stops := map[string]func(){}
	for _, n := range c.cfg.Nodes() {
		if serve := daemons[n.Role]; serve != nil {
			log := slog.New(slog.NewTextHandler(c.Output(), nil)).With("node", n.Name)
			stops[string(n.Name)] = c.background(func(ctx context.Context) {
				if err := serve(ctx, daemon.Env{Config: c.cfg, Name: n.Name, Network: rpc.TCP{}, Disk: disk.OS{}, Log: log}); err != nil {
					c.Error(err)
				}
			})
		}
	}
	c.await("haadmin -checkHealth nn1", "")
	c.await("haadmin -checkHealth nn2", "")
	return stops
}

func (c haCluster) startZKFC(name string) {
	c.background(func(ctx context.Context) {
		if code := run(ctx, []string{"zkfc", "--name", name, "--config", c.path}, c.Output(), c.Output()); code != 0 {
			c.Errorf("the ZKFC of %s exited with %d", name, code)
		}
	})
}

func (c haCluster) run(line string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = run(c.Context(), append(strings.Fields(line), "--config", c.path), &out, &errOut)
	return code, out.String(), errOut.String()
}

func (c haCluster) succeeds(line, want string) {
	c.Helper()
	if code, stdout, stderr := c.run(line); code != 0 || stdout != want {
		c.Fatalf("%s: exit %d, %q, %q; want %q", line, code, stdout, stderr, want)
	}
}

func (c haCluster) fails(line string, wantCode int, want string) {
	c.Helper()
	if code, stdout, stderr := c.run(line); code != wantCode || stdout != "" || !strings.Contains(stderr, want) {
		c.Fatalf("%s: exit %d, %q, %q; want exit %d and %q", line, code, stdout, stderr, wantCode, want)
	}
}

func (c haCluster) await(line, want string) {
	c.Helper()
	for start := time.Now(); time.Since(start) < 30*time.Second; time.Sleep(5 * time.Millisecond) {
		if code, stdout, _ := c.run(line); code == 0 && stdout == want {
			return
		}
	}
	c.succeeds(line, want)
}

// typed is what the next prompt reads.
func (c haCluster) typed(text string) {
	r, w, err := os.Pipe()
	if err != nil {
		c.Fatal(err)
	}
	fmt.Fprint(w, text)
	_ = w.Close()
	stdin := os.Stdin
	os.Stdin = r
	c.Cleanup(func() { os.Stdin, _ = stdin, r.Close() })
}

func TestHAAdminWithNoElection(t *testing.T) {
	c := newHACluster(t, "election = 'manual'")
	stops := c.serve()
	c.succeeds("haadmin -getServiceState nn1", "standby\n")
	c.succeeds("haadmin -ns ns1 -transitionToActive nn1", "")
	c.succeeds("haadmin -getAllServiceState", fmt.Sprintf("%-50s active\n%-50s standby\n", c.cfg.NameNodes[0].Address, c.cfg.NameNodes[1].Address))
	c.fails("haadmin -transitionToActive nn2", 255, "Operation failed: node nn1 is already active")
	c.fails("haadmin -failover nn2 nn1", 255, "Failover failed: can't failover to an active service")
	c.fails("haadmin -getServiceState nn9", 255, `Illegal argument: there is no NameNode named "nn9"`)
	c.fails("haadmin -ns other -transitionToStandby nn1", 255, "Illegal argument")
	c.fails("haadmin -failover nn1", exitUsage, "--help")
	c.succeeds("haadmin -failover --forcefence nn1 nn2", "Failover from nn1 to nn2 successful\n")
	c.succeeds("haadmin -getServiceState nn1", "standby\n")
	c.succeeds("haadmin -getServiceState nn2", "active\n")

	stops["nn2"]()
	c.fails("haadmin -checkHealth nn2", 255, "Health check failed: nn2 is not responding")
	if code, stdout, _ := c.run("haadmin -getAllServiceState"); code != 0 || !strings.Contains(stdout, " Failed to connect: ") {
		t.Fatalf("exit %d, %q", code, stdout)
	}
	c.succeeds("haadmin -failover nn2 nn1", "Failover from nn2 to nn1 successful\n")
	c.succeeds("haadmin -transitionToStandby nn1", "")
	c.succeeds("haadmin -getServiceState nn1", "standby\n")
}

func TestHAAdminWithAnElection(t *testing.T) {
	c := newHACluster(t, "election = 'file'\nlock-dir = 'election'")
	stops := c.serve()
	c.fails("haadmin -failover nn1 nn2", 255, "Failover failed: zkfc-nn2")
	c.fails("haadmin -transitionToActive nn1", 255, "Refusing to manually manage HA state")
	c.typed("")
	c.fails("haadmin -transitionToActive --forcemanual nn1", 255, "aborted")
	c.succeeds("haadmin -getServiceState nn1", "standby\n")
	c.typed("Y\n")
	c.succeeds("haadmin -transitionToActive --forcemanual nn1", "")

	c.startZKFC("nn1")
	c.await("haadmin -failover nn2 nn1", "Failover to nn1 successful\n")
	c.startZKFC("nn2")
	c.fails("haadmin -failover --forceactive nn1 nn2", 255, "not supported with auto-failover")
	c.await("haadmin -failover nn1 nn2", "Failover to nn2 successful\n")
	c.succeeds("haadmin -getServiceState nn2", "active\n")
	c.await("haadmin -getServiceState nn1", "standby\n")
	stops["nn2"]()
	c.await("haadmin -getServiceState nn1", "active\n")
}
