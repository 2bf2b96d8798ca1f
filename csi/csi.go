// Package csi is the Kubernetes driver: the Container Storage Interface's identity, controller
// and node services on one socket.
//
// It keeps nothing in memory that a restart would miss. The controller's state is in the cluster
// (internal/store), and a node's in a directory of its host (internal/mounts). Mounts are served by
// other processes, which outlive this one. A node can reach only the volumes that are attached to it: see passes.go.
//
// Changes run one at a time for each volume and snapshot, and go on when their caller gives up, so
// that its next try finds them done: see tasks.go. A mount's task
// comes before a volume's, and either before any other lock.
package csi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/steadfs/steadfs/csi/internal/mounts"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// The defaults of Options.
const (
	DefaultName = "csi.steadfs.io"
	DefaultDir  = "/kubernetes"
)

const (
	// maxCalls bounds those in flight on one connection.
	maxCalls = 1024
	// maxNodeID leaves room for a key within the specification's 256.
	maxNodeID = 200
	// A chore that fails is tried again after chorePause. Otherwise a node tends its mounts
	// every tendEvery, and the controller sweeps every sweepEvery.
	chorePause, tendEvery, sweepEvery = 5 * time.Second, time.Minute, 10 * time.Minute
	// givenUpAfter is longer than any volume takes to fill.
	givenUpAfter = 7 * 24 * time.Hour
	// stopPatience is how long tasks have to end. One that waits in the kernel is left.
	stopPatience = 5 * time.Second
)

// Options say what to serve.
type Options struct {
	// Endpoint is unix://PATH.
	Endpoint string
	// Name is the driver's in Kubernetes.
	Name string
	// ConfigFile describes the cluster. With an admin's credentials the controller is served. A node needs none.
	ConfigFile string
	// Dir is the directory of the cluster that holds the volumes.
	Dir string
	// NodeID, unless empty, has the node service served.
	NodeID string
	// StateDir must outlast the process. It is beside the socket if empty.
	StateDir string
	// HostPid, unless zero, is a process in whose namespaces and control groups mounts are served.
	HostPid int
	Log     *slog.Logger
}

// Check says what is wrong with the options, if anything.
func (o Options) Check() error {
	driverName := regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)
	switch socket, isUnix := strings.CutPrefix(o.Endpoint, "unix://"); {
	case !isUnix || socket == "" || socket[0] == '@':
		return fmt.Errorf("the endpoint %q is not a socket's path, and only a file's mode keeps others out: write it like unix:///csi/csi.sock", o.Endpoint)
	case !driverName.MatchString(o.Name):
		return fmt.Errorf("%q cannot name a driver: use a domain name of up to 63 characters", o.Name)
	case !path.IsAbs(o.Dir) || path.Clean(o.Dir) == "/":
		return fmt.Errorf("the volumes cannot be kept in %q: name a directory from the cluster's root, like %s", o.Dir, DefaultDir)
	case len(o.NodeID) > maxNodeID:
		return fmt.Errorf("the node's id has %d bytes: use at most %d", len(o.NodeID), maxNodeID)
	case o.HostPid < 0 || o.NodeID == "" && (o.HostPid != 0 || o.StateDir != ""):
		return errors.New("--host-pid takes a pid, and it and --state-dir are for a node: add --node-id, or leave them out")
	}
	return nil
}

// Serve returns when ctx ends, and leaves every mount running. It needs no answer from the
// cluster to start, as pods must be able to leave a node during an outage.
func Serve(ctx context.Context, o Options) error {
	if err := o.Check(); err != nil {
		return err
	}
	cfg, err := config.Load(o.ConfigFile)
	if err != nil {
		return err
	}
	controls := o.NodeID == "" || isAdmin(cfg)
	if controls {
		if err := cfg.CheckCredentials(); err != nil {
			return err
		} else if !cfg.Security.Insecure && !isAdmin(cfg) {
			return errors.New("the controller needs an admin's credentials: get them from 'steadfs cert issue --role admin', or add --node-id to serve a node")
		}
	}
	socket, err := filepath.Abs(strings.TrimPrefix(o.Endpoint, "unix://"))
	if err != nil {
		return err
	}
	listener, err := listen(socket)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // the server has, unless it never ran

	life, end := context.WithCancel(ctx)
	work := &tasks{life: life, log: o.Log}
	var c *controller
	if controls {
		c = &controller{cluster: newCluster(cfg, o.ConfigFile, path.Clean(o.Dir)), tasks: work, attaches: o.NodeID == ""}
		defer c.cluster.close()
	}
	var chores sync.WaitGroup
	defer func() {
		end()
		chores.Wait()
		work.wait(stopPatience)
	}()
	server := grpc.NewServer(grpc.MaxConcurrentStreams(maxCalls), grpc.UnaryInterceptor(translate(o.Log)), grpc.UnknownServiceHandler(notServed))
	spec.RegisterIdentityServer(server, identity{name: o.Name})
	if o.NodeID != "" {
		if o.StateDir == "" {
			o.StateDir = socket + ".state"
		}
		table, err := mounts.Open(mounts.Options{Dir: o.StateDir, ConfigFile: o.ConfigFile, HostPid: o.HostPid, Log: o.Log})
		if err != nil {
			return err
		}
		defer table.Close()
		n := &node{id: o.NodeID, tasks: work, mounts: table, controller: c}
		spec.RegisterNodeServer(server, n)
		chores.Go(func() { repeat(life, o.Log, "cannot bring every mount up to date", tendEvery, n.tend) })
	}
	if controls {
		spec.RegisterControllerServer(server, c)
		chores.Go(func() { repeat(life, o.Log, "cannot clear away deleted volumes", sweepEvery, c.sweep) })
	}
	o.Log.Info("serving", "driver", o.Name, "socket", socket, "controller", controls, "node", o.NodeID)
	defer context.AfterFunc(life, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func isAdmin(cfg *config.Config) bool {
	return !cfg.Security.Insecure && credentials.At(cfg.Security.Credentials).Certificate().Role.Covers(credentials.Admin)
}

// listen replaces a socket that nobody answers at, and nothing else.
func listen(socket string) (net.Listener, error) {
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == os.ModeSocket {
		conn, err := net.Dial("unix", socket)
		if err == nil {
			_ = conn.Close()
			return nil, fmt.Errorf("another process serves %s: stop it, or name another endpoint", socket)
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(socket) // listening says if that failed
		}
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("%w: name a new file, of up to 107 bytes, in a directory that you can write to", err)
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func notServed(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	return status.Errorf(codes.Unimplemented, "%q is not served here: the controller needs an admin's credentials, and a node --node-id", method)
}

func repeat(ctx context.Context, log *slog.Logger, complaint string, every time.Duration, chore func(context.Context) error) {
	for pause, retry := time.Duration(0), chorePause; pace.Sleep(ctx, pause); {
		if err := chore(ctx); err == nil {
			pause, retry = every, chorePause
		} else if ctx.Err() == nil {
			log.Warn(complaint, "error", err)
			pause, retry = retry, min(2*retry, every)
		}
	}
}

// OnHost replaces this process with a program, in the namespaces and control groups of another.
// A node's driver runs `steadfs csi on-host PID PROGRAM ARGUMENT...`, which must lead here.
func OnHost(pid int, args []string) error { return mounts.OnHost(pid, args) }
