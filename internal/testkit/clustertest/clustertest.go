// Package clustertest runs a cluster inside a test's process, with its disks in
// memory, for clients that know nothing but a config file. Only tests import it.
package clustertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	pebblefs "github.com/cockroachdb/pebble/v2/vfs"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata"
)

const (
	dataNodes = 5
	patience  = time.Minute
)

// Cluster is one NameNode, three JournalNodes and five DataNodes on loopback.
type Cluster struct {
	// Dir holds the config file, the authority and a node's credentials.
	Dir, ConfigFile string
	Config          *config.Config

	ports   local.Ports
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start returns once the cluster serves. Stop it.
func Start() (_ *Cluster, err error) {
	ctx, stop := context.WithCancel(context.Background())
	c := &Cluster{stop: stop}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Stop())
		}
	}()
	if err := c.configure(); err != nil {
		return nil, err
	}
	daemons := map[ids.Node]func(context.Context, daemon.Env) error{
		c.Config.NameNodes[0].Name: func(ctx context.Context, env daemon.Env) error {
			return metadata.Run(ctx, env, metadata.WithStateFS(pebblefs.NewMem()))
		},
	}
	for _, n := range c.Config.JournalNodes {
		daemons[n.Name] = journal.RunNode
	}
	for _, n := range c.Config.DataNodes {
		daemons[n.Name] = blocks.RunDataNode
	}
	for name, run := range daemons {
		c.running.Go(func() {
			if err := run(ctx, c.Env(name)); err != nil {
				panic(fmt.Sprintf("%s: %v", name, err))
			}
		})
	}
	return c, c.activate(ctx)
}

func (c *Cluster) configure() (err error) {
	if c.Dir, err = os.MkdirTemp("", "steadfs-test-"); err != nil {
		return err
	}
	cfg, err := local.NewConfig(local.Shape{NameNodes: 1, JournalNodes: 3, DataNodes: dataNodes}, &c.ports)
	if err != nil {
		return err
	}
	cfg.HA.Election, cfg.Security.Credentials = config.ElectionManual, credentials.BundleDir
	c.ConfigFile = filepath.Join(c.Dir, local.ConfigFile)
	err = errors.Join(config.Save(c.ConfigFile, cfg),
		credentials.Provide(filepath.Join(c.Dir, credentials.AuthorityDir), filepath.Join(c.Dir, credentials.BundleDir), cfg.Cluster))
	if err == nil {
		c.Config, err = config.Load(c.ConfigFile)
	}
	return err
}

func (c *Cluster) activate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	admin, nameNodes := ha.NewAdmin(c.Env("")), nameservice.Connect(c.Config, rpc.TCP{})
	defer admin.Close()
	defer nameNodes.Close()
	for admin.TransitionToActive(ctx, c.Config.NameNodes[0].Name, false) != nil && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	for ; ; time.Sleep(10 * time.Millisecond) {
		if space, err := wire.GetSpace.Call(ctx, nameNodes, new(wire.Empty)); err != nil || space.Total > 0 {
			return err
		}
	}
}

// Env is the world of a node, or of a client if name is empty.
func (c *Cluster) Env(name ids.Node) daemon.Env {
	return daemon.Env{Config: c.Config, Name: name, Network: rpc.TCP{}, Disk: memdisk.New(), Log: slog.New(slog.DiscardHandler)}
}

// Stop ends the daemons and removes Dir.
func (c *Cluster) Stop() error {
	c.stop()
	c.running.Wait()
	c.ports.Close()
	return os.RemoveAll(c.Dir)
}
