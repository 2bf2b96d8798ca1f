package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

// The bounds of a local cluster.
const (
	MaxDataNodes = 64
	MaxNameNodes = 9
)

// Shape is how many nodes a cluster has. Zero means the default.
type Shape struct{ NameNodes, JournalNodes, DataNodes int }

const lockDir = "election"

var defaultShape = Shape{NameNodes: 2, JournalNodes: 3, DataNodes: 5}

// NewConfig describes a new cluster with an identity of its own, on addresses
// from ports. Its paths are relative.
func NewConfig(shape Shape, ports *Ports) (*config.Config, error) {
	cfg := config.Default()
	id := strings.ToLower(rand.Text())
	cfg.Cluster, cfg.Nameservice, cfg.HA.LockDir = ids.Cluster(id), "local-"+id[:10], lockDir
	grow(cfg, Shape{
		cmp.Or(shape.NameNodes, defaultShape.NameNodes), cmp.Or(shape.JournalNodes, defaultShape.JournalNodes), cmp.Or(shape.DataNodes, defaultShape.DataNodes),
	})
	return cfg, ports.Assign(cfg)
}

// grow adds nodes, without addresses, until cfg has shape's.
func grow(cfg *config.Config, shape Shape) {
	for len(cfg.NameNodes) < shape.NameNodes {
		name := cfg.FreeName(config.RoleNameNode)
		cfg.NameNodes = append(cfg.NameNodes, config.NameNode{Name: name, Dir: string(name)})
	}
	for len(cfg.JournalNodes) < shape.JournalNodes {
		name := cfg.FreeName(config.RoleJournalNode)
		cfg.JournalNodes = append(cfg.JournalNodes, config.JournalNode{Name: name, Dir: string(name)})
	}
	GrowDataNodes(cfg, shape.DataNodes)
}

// GrowDataNodes adds DataNodes, without addresses, until cfg has count.
func GrowDataNodes(cfg *config.Config, count int) {
	for len(cfg.DataNodes) < count {
		name := cfg.FreeName(config.RoleDataNode)
		cfg.DataNodes = append(cfg.DataNodes, config.DataNode{Name: name, Dirs: []string{string(name)}})
	}
}

// Assign gives an address to each node of cfg that has none, and ports to each offer.
func (p *Ports) Assign(cfg *config.Config) error {
	if err := p.assignNodes(cfg, usedBy(cfg)); err != nil {
		return err
	}
	return p.assignOffers(cfg)
}

func (p *Ports) assignNodes(cfg *config.Config, used func(port int) bool) error {
	for _, address := range addresses(cfg) {
		if *address == "" {
			port, err := p.span(1, used)
			if err != nil {
				return err
			}
			*address = loopback(port)
		}
	}
	return nil
}

func addresses(cfg *config.Config) []*string {
	var all []*string
	for i := range cfg.NameNodes {
		n := &cfg.NameNodes[i]
		all = append(all, &n.Address, &n.ZKFCAddress, &n.WebAddress, &n.ZKFCWebAddress)
	}
	for i := range cfg.JournalNodes {
		all = append(all, &cfg.JournalNodes[i].Address, &cfg.JournalNodes[i].WebAddress)
	}
	for i := range cfg.DataNodes {
		all = append(all, &cfg.DataNodes[i].Address, &cfg.DataNodes[i].WebAddress)
	}
	return all
}

// Create writes a new cluster's config file, and returns it as daemons read it.
func (c Cluster) Create(cfg *config.Config) (*config.Config, error) {
	if err := disk.MakeDir(disk.OS{}, c.Dir); err != nil {
		return nil, err
	}
	if err := config.Save(c.ConfigPath(), cfg); err != nil {
		return nil, err
	}
	return c.open()
}

func (c Cluster) open() (*config.Config, error) {
	cfg, err := config.Load(c.ConfigPath())
	if err != nil {
		return nil, err
	}
	if !cfg.Security.Insecure {
		if err := credentials.Provide(filepath.Join(c.Dir, credentials.AuthorityDir), cfg.Security.Credentials, cfg.Cluster); err != nil {
			return nil, err
		}
	}
	return cfg, os.MkdirAll(c.runDir(), 0o700)
}

// checkUnused refuses a directory that has no cluster and holds something else.
func (c Cluster) checkUnused(mount string) error {
	entries, err := os.ReadDir(c.Dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot keep a cluster there (%w): give --dir a new or empty directory", err)
	}
	resolved := resolveExisting(c.Dir)
	for _, e := range entries {
		if e.Name() != "lost+found" && e.Name() != ConfigFile+".new" && filepath.Join(resolved, e.Name()) != mount {
			return fmt.Errorf("%s is not empty (it holds %q) and has no %s: give --dir a new or empty directory, or a cluster's", c.Dir, e.Name(), ConfigFile)
		}
	}
	return nil
}

// resolveExisting resolves the symbolic links in as much of path as exists.
func resolveExisting(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil || path == "/" {
		return resolved
	}
	return filepath.Join(resolveExisting(filepath.Dir(path)), filepath.Base(path))
}

// setElection applies UpOptions.ZooKeeper.
func setElection(cfg *config.Config, zookeeper []string) {
	if len(zookeeper) > 0 {
		cfg.HA.Election, cfg.HA.ZooKeeper = config.ElectionZooKeeper, zookeeper
	} else if zookeeper != nil && cfg.HA.Policy == config.PolicyReplicated {
		cfg.HA.Election, cfg.HA.ZooKeeper = config.ElectionFile, nil
		if cfg.HA.LockDir == "" {
			cfg.HA.LockDir = lockDir
		}
	}
}

// lostPorts returns the nodes that are not running and whose ports others have taken.
func (c Cluster) lostPorts(ctx context.Context, cfg *config.Config) ([]config.Node, error) {
	// A process that was just killed lets go of its record before its port.
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	for {
		running, err := c.running()
		if err != nil {
			return nil, err
		}
		lost := slices.DeleteFunc(cfg.Nodes(), func(n config.Node) bool {
			_, alive := running[string(n.Name)]
			return alive || !supervisor.Taken(n.Address)
		})
		if len(lost) == 0 || !pace.Sleep(ctx, pollInterval) {
			return lost, nil
		}
	}
}

// running returns the living processes by name.
func (c Cluster) running() (map[string]Process, error) {
	all, err := c.Processes()
	living := map[string]Process{}
	for _, p := range all {
		if p.Pid != 0 {
			living[p.Name] = p
		}
	}
	return living, err
}
