// Package local runs a whole cluster on one machine, by executing the binary.
//
// A cluster is a directory:
//
//	steadfs.toml   its config, with relative paths, so that it can be moved
//	nn1/ jn1/ dn1/ each node's data
//	authority/     its certificate authority, and credentials/ the bundle that all use
//	logs/NAME.log  each process's log, and NAME.log.1 before it
//	run/NAME       a record of each process
//	retired/NAME   a NameNode that the supervisor leaves stopped
//
// Every process that is given the directory's config file holds a POSIX lock
// on its record for as long as it lives. That keeps a node from running twice,
// and the kernel's word on who holds the lock is the only reason for which a
// pid is ever signalled. A record that nobody holds marks a process that died.
//
// Whoever starts or stops processes holds the gate, a flock on the directory.
// A child shares it until it holds its record, so that none is ever unseen.
//
// Hosts start their backups under the latch instead, a flock on run/, because Up
// holds the gate while it waits for a NameNode and a backup may be the only one left.
// Whoever stops everything takes the gate, and then the latch.
package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/pace"
)

// ConfigFile is the name of the config file in a local cluster's directory.
const ConfigFile = "steadfs.toml"

// Cluster is a local cluster, which need not exist yet.
type Cluster struct {
	// Dir is absolute.
	Dir string
	// Binary is the steadfs that its processes run.
	Binary string
}

// DefaultDir is where the default local cluster lives.
func DefaultDir() (string, error) {
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "steadfs"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("the default cluster has no home (%w): use --dir or --config", err)
	}
	return filepath.Join(home, ".local", "share", "steadfs"), nil
}

// At returns the cluster in dir, to be run by this process's own binary.
func At(dir string) (Cluster, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Cluster{}, err
	}
	binary, err := os.Executable()
	return Cluster{Dir: dir, Binary: binary}, err
}

// Of returns the local cluster that a config file describes, if there is one.
func Of(configPath string) (Cluster, bool) {
	path, err := filepath.EvalSymlinks(configPath)
	if err != nil || filepath.Base(path) != ConfigFile {
		return Cluster{}, false
	}
	c, err := At(filepath.Dir(path))
	return c, err == nil && exists(c.runDir())
}

// ConfigPath is the cluster's config file.
func (c Cluster) ConfigPath() string { return filepath.Join(c.Dir, ConfigFile) }

// LogDir holds the logs.
func (c Cluster) LogDir() string { return filepath.Join(c.Dir, "logs") }

// LogPath is the log of the process with this name.
func (c Cluster) LogPath(name string) string { return filepath.Join(c.LogDir(), name+".log") }

func (c Cluster) runDir() string { return filepath.Join(c.Dir, "run") }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// enterGate waits for the right to start and stop processes, until the result is closed.
func (c Cluster) enterGate(ctx context.Context) (*os.File, error) {
	return c.lock(ctx, c.Dir, unix.LOCK_EX)
}

// shareGate is enterGate for those who each start one process of their own, and so
// need not wait for each other.
func (c Cluster) shareGate(ctx context.Context) (*os.File, error) {
	return c.lock(ctx, c.Dir, unix.LOCK_SH)
}

// closeLatch waits until every backup that has been started holds its record, and
// keeps hosts from starting another until the result is closed.
func (c Cluster) closeLatch(ctx context.Context) (*os.File, error) {
	return c.lock(ctx, c.runDir(), unix.LOCK_EX)
}

func (c Cluster) lock(ctx context.Context, dir string, how int) (*os.File, error) {
	gate, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(gate.Fd()), how|unix.LOCK_NB)
		if err == nil {
			return gate, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || !pace.Sleep(ctx, pollInterval) {
			_ = gate.Close()
			return nil, fmt.Errorf("cannot lock %s (%w): let the other steadfs command that is using it finish", c.Dir, err)
		}
	}
}

// pollInterval paces the short waits of starting and stopping.
const pollInterval = 20 * time.Millisecond
