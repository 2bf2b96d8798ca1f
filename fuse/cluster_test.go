package fuse_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	pebblefs "github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata"
)

// The tests share real mounts of a cluster in memory. A process must not use a
// mount that it serves, so a copy of the test binary serves them, which also
// puts the client under the race detector.
const serveVariable = "STEADFS_TEST_SERVE"

// writeBehindVariable runs every test with write-behind.
const writeBehindVariable = "STEADFS_TEST_WRITE_BEHIND"

// cacheTimes names the mounts. "slow" lets its kernel keep copies for as long as
// it may, and "uncached" lets it keep none. The rest have one test each, which hides "covered" or "hooded" from its
// own errands, or needs "fresh" or "fresher" to have met no hidden append.
var cacheTimes = map[string]time.Duration{
	"a": time.Second, "b": time.Second, "slow": time.Hour, "uncached": 0,
	"covered": time.Second, "hooded": time.Second, "fresh": time.Second, "fresher": time.Second,
}

var (
	mounts string
	noFUSE error
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(serveVariable); dir != "" {
		exit(0, errors.Join(serve(dir), goleak.Find()))
	}
	if noFUSE = mountpoint.CheckFUSE(); noFUSE != nil {
		exit(m.Run(), nil)
	}
	syscall.Umask(0o022)
	stop, err := startServer()
	if err != nil {
		exit(1, err)
	}
	code := m.Run()
	exit(code, errors.Join(stop(), goleak.Find()))
}

func exit(code int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func startServer() (stop func() error, err error) {
	if mounts, err = os.MkdirTemp("", "steadfs-fuse-"); err != nil {
		return nil, err
	}
	server := exec.Command(os.Args[0])
	server.Env, server.Stderr = append(os.Environ(), serveVariable+"="+mounts), os.Stderr
	orders, err := server.StdinPipe()
	if err != nil {
		return nil, err
	}
	ready, err := server.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(mounts, 0o755), server.Start()); err != nil {
		return nil, err
	}
	stop = func() error { return errors.Join(orders.Close(), server.Wait(), clearMounts(mounts)) }
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		return nil, errors.Join(err, stop())
	}
	return stop, nil
}

func clearMounts(dir string) (err error) {
	for name := range cacheTimes {
		err = errors.Join(err, mountpoint.Detach(filepath.Join(dir, name)))
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// serve runs the cluster and its mounts until standard input ends.
func serve(dir string) (err error) {
	cfg := config.Default()
	cfg.Cluster, cfg.HA.Election = "test", config.ElectionManual
	cfg.NameNodes = []config.NameNode{{Name: "nn", Address: "nn:1", Dir: "/data"}}
	daemons := map[ids.Node]func(context.Context, daemon.Env) error{
		"nn": func(ctx context.Context, env daemon.Env) error {
			return metadata.Run(ctx, env, metadata.WithStateFS(pebblefs.NewMem()))
		},
	}
	for _, name := range []ids.Node{"jn1", "jn2", "jn3"} {
		cfg.JournalNodes = append(cfg.JournalNodes, config.JournalNode{Name: name, Address: string(name) + ":1", Dir: "/data"})
		daemons[name] = journal.RunNode
	}
	for _, name := range []ids.Node{"dn1", "dn2", "dn3", "dn4", "dn5"} {
		cfg.DataNodes = append(cfg.DataNodes, config.DataNode{Name: name, Address: string(name) + ":1", Dirs: []string{"/data"}})
		daemons[name] = blocks.RunDataNode
	}
	network, log := simnet.New(), slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	env := func(name ids.Node) daemon.Env {
		return daemon.Env{Config: cfg, Name: name, Network: network.Host(string(name)), Disk: memdisk.New(), Log: log}
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for name, run := range daemons {
		running.Go(func() {
			if err := run(ctx, env(name)); err != nil {
				exit(1, fmt.Errorf("%s: %w", name, err))
			}
		})
	}
	if err := activate(ctx, env("admin")); err != nil {
		return err
	}

	var serving sync.WaitGroup
	defer serving.Wait()
	defer func() { err = errors.Join(err, clearMounts(dir)) }()
	for name, cacheTime := range cacheTimes {
		path := filepath.Join(dir, name)
		client, err := vfs.Connect(ctx, env(ids.Node(name)), vfs.Options{Mountpoint: path, RideCreates: true, WriteBehind: os.Getenv(writeBehindVariable) != ""})
		if err = errors.Join(err, os.Mkdir(path, 0o755)); err != nil {
			return err
		}
		server, err := fuse.Mount(client, path, fuse.Options{Log: log, CacheTime: cacheTime})
		if err != nil {
			return err
		}
		serving.Go(func() {
			server.Wait()
			if err := client.Close(); err != nil {
				exit(1, err)
			}
		})
	}
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func activate(ctx context.Context, env daemon.Env) error {
	admin := ha.NewAdmin(env)
	defer admin.Close()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if err := admin.TransitionToActive(ctx, "nn", false); err == nil || time.Since(began) > patience {
			return err
		}
	}
}
