// Package clitest runs command lines against daemons in a test's own process.
package clitest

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

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata"
)

// HACluster is a config file of two NameNodes and three JournalNodes.
type HACluster struct {
	*testing.T
	path    string
	Config  *config.Config
	program cli.Program
}

// NewHACluster writes the config file, and starts nothing. ha is the lines of the [ha] table.
func NewHACluster(t *testing.T, program cli.Program, ha string) HACluster {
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
	c := HACluster{T: t, program: program, path: filepath.Join(t.TempDir(), "steadfs.toml")}
	err := os.WriteFile(c.path, []byte(text), 0o600)
	if err == nil {
		c.Config, err = config.Load(c.path)
	}
	if err == nil {
		err = credentials.Provide(t.TempDir(), c.Config.Security.Credentials, c.Config.Cluster)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (c HACluster) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	c.Cleanup(stop)
	return stop
}

// Serve runs the NameNodes and JournalNodes, and returns how to stop each.
func (c HACluster) Serve() map[string]func() {
	daemons := map[string]func(context.Context, daemon.Env) error{
		config.RoleJournalNode: journal.RunNode,
		config.RoleNameNode:    func(ctx context.Context, env daemon.Env) error { return metadata.Run(ctx, env) },
	}
	stops := map[string]func(){}
	for _, n := range c.Config.Nodes() {
		if serve := daemons[n.Role]; serve != nil {
			log := slog.New(slog.NewTextHandler(c.Output(), nil)).With("node", n.Name)
			stops[string(n.Name)] = c.background(func(ctx context.Context) {
				if err := serve(ctx, daemon.Env{Config: c.Config, Name: n.Name, Network: rpc.TCP{}, Disk: disk.OS{}, Log: log}); err != nil {
					c.Error(err)
				}
			})
		}
	}
	c.Await("haadmin -checkHealth nn1", "")
	c.Await("haadmin -checkHealth nn2", "")
	return stops
}

// StartZKFC runs a NameNode's ZKFC until the test ends.
func (c HACluster) StartZKFC(name string) {
	c.background(func(ctx context.Context) {
		if code := c.program.Run(ctx, []string{"zkfc", "--name", name, "--config", c.path}, c.Output(), c.Output()); code != 0 {
			c.Errorf("the ZKFC of %s exited with %d", name, code)
		}
	})
}

// Steadfs runs a command line on the cluster.
func (c HACluster) Steadfs(line string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = c.program.Run(c.Context(), append(strings.Fields(line), "--config", c.path), &out, &errOut)
	return code, out.String(), errOut.String()
}

// Succeeds requires a command line to exit with 0 and print want.
func (c HACluster) Succeeds(line, want string) {
	c.Helper()
	if code, stdout, stderr := c.Steadfs(line); code != 0 || stdout != want {
		c.Fatalf("%s: exit %d, %q, %q; want %q", line, code, stdout, stderr, want)
	}
}

// Fails requires a command line to exit with wantCode, and its complaint to contain want.
func (c HACluster) Fails(line string, wantCode int, want string) {
	c.Helper()
	if code, stdout, stderr := c.Steadfs(line); code != wantCode || stdout != "" || !strings.Contains(stderr, want) {
		c.Fatalf("%s: exit %d, %q, %q; want exit %d and %q", line, code, stdout, stderr, wantCode, want)
	}
}

// Await repeats a command line until it succeeds and prints want.
func (c HACluster) Await(line, want string) {
	c.Helper()
	for start := time.Now(); time.Since(start) < 30*time.Second; time.Sleep(5 * time.Millisecond) {
		if code, stdout, _ := c.Steadfs(line); code == 0 && stdout == want {
			return
		}
	}
	c.Succeeds(line, want)
}

// Typed is what the next prompt reads.
func (c HACluster) Typed(text string) {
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
