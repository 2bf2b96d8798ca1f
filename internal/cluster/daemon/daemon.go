// Package daemon holds what every daemon is started with.
//
// A daemon is a function Run(ctx, Env) error. It fails at once if it cannot
// claim its directory or address, never because a peer is away, and returns nil
// after ctx ends, with all its goroutines gone. Its clock is package time, which
// testing/synctest replaces.
package daemon

import (
	"log/slog"
	"os"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/version"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Env is a process's identity and its world.
type Env struct {
	Config *config.Config
	// Reload, unless nil, reads the config file as it is now.
	Reload func() (*config.Config, error)
	// Name is the node's entry in Config; a ZKFC has its NameNode's.
	Name    ids.Node
	Network rpc.Network
	Disk    disk.FS
	Log     *slog.Logger
	// Formatted keeps Claim from formatting a directory twice.
	Formatted disk.Register
}

// Endpoint is the process's way into its cluster.
func (e Env) Endpoint() rpc.Endpoint { return e.Config.Endpoint(e.Network) }

// Claim takes a data directory for this node; see disk.Claim.
func (e Env) Claim(role, dir string, format int) (release func(), err error) {
	lock, err := e.Formatted.Claim(e.Disk, dir, disk.Identity{Format: format, Cluster: e.Config.Cluster, Role: role, Node: e.Name})
	if err != nil {
		return nil, err
	}
	return func() { _ = lock.Close() }, nil
}

// Status is the part of a status answer that every daemon fills alike.
func (e Env) Status(role, dir string) *wire.NodeStatus {
	s := &wire.NodeStatus{Name: string(e.Name), Role: role, State: wire.StateUp, Pid: int64(os.Getpid()), Dir: dir, Version: version.Number, FeatureLevel: wire.FeatureLevel}
	if bundle := e.Endpoint().Credentials; bundle != nil {
		s.CertificateExpires = bundle.LastExpiry()
	}
	return s
}

// Certificate is the process's own; zero in a cluster without credentials.
func (e Env) Certificate() credentials.Certificate {
	if bundle := e.Endpoint().Credentials; bundle != nil {
		return bundle.Certificate()
	}
	return credentials.Certificate{}
}
