// Package host runs one machine's share of a cluster, by executing the binary.
//
// A machine's daemons are those whose addresses are its own. Each is a child
// process that shares its parent's log and dies with it. One that ends is started
// again for ever, so a daemon that cannot run holds up no other.
package host

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

const resolveLimit = 5 * time.Second

// ErrNoShare means that the config file gives this machine no daemon.
var ErrNoShare = errors.New("the config file gives this machine no daemon")

func hostOf(n config.Node) string {
	host, _, _ := net.SplitHostPort(n.Address)
	return strings.ToLower(host)
}

// Share returns the daemons of the named host, or of this machine if name is "".
func Share(ctx context.Context, cfg *config.Config, name string) ([]config.Node, error) {
	var hosts []string
	for _, n := range cfg.Nodes() {
		hosts = append(hosts, hostOf(n))
	}
	slices.Sort(hosts)
	hosts = slices.Compact(hosts)
	addresses := resolve(ctx, hosts)
	own := []string{strings.ToLower(name)}
	if name == "" {
		own = slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return !isOwn(addresses[host]) })
	}
	nodes := slices.DeleteFunc(cfg.Nodes(), func(n config.Node) bool { return !slices.Contains(own, hostOf(n)) })
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%w: run this on one of %s, and check that its name resolves there to an address of its own", ErrNoShare, strings.Join(hosts, ", "))
	}
	// Debian maps a machine's name to 127.0.1.1, where no other could reach it.
	spread := slices.ContainsFunc(hosts, func(host string) bool { return addresses[host].IsValid() && !addresses[host].IsLoopback() })
	for _, host := range own {
		if spread && addresses[host].IsLoopback() {
			return nil, fmt.Errorf("%s is %s here, which other machines cannot reach: give it its real address in /etc/hosts", host, addresses[host])
		}
	}
	return nodes, nil
}

// resolve returns the address at which each host would listen, if it has one.
func resolve(ctx context.Context, hosts []string) map[string]netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, resolveLimit)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	found := map[string]netip.Addr{}
	for _, host := range hosts {
		asking.Go(func() {
			all, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
			if err != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			// net.Listen takes the first IPv4 address, else the first.
			found[host] = all[max(slices.IndexFunc(all, func(a netip.Addr) bool { return a.Unmap().Is4() }), 0)].Unmap()
		})
	}
	asking.Wait()
	return found
}

func isOwn(address netip.Addr) bool {
	interfaces, _ := net.InterfaceAddrs() // with none, only loopback is
	return address.IsLoopback() || slices.ContainsFunc(interfaces, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}

// Dir is a data directory and whose it is. Any format passes for Owner's, as only
// the daemon knows which it reads.
type Dir struct {
	Path  string
	Owner disk.Identity
}

// Dirs lists the data directories of nodes.
func Dirs(cfg *config.Config, nodes []config.Node) (dirs []Dir) {
	for _, n := range nodes {
		paths := []string{n.Dir}
		if i := slices.IndexFunc(cfg.DataNodes, func(d config.DataNode) bool { return d.Name == n.Name }); i >= 0 {
			paths = cfg.DataNodes[i].Dirs
		}
		for _, path := range paths {
			if path != "" {
				dirs = append(dirs, Dir{path, disk.Identity{Format: math.MaxInt, Cluster: cfg.Cluster, Role: n.Role, Node: n.Entry}})
			}
		}
	}
	return dirs
}

// AllowFormat forgets that one of dirs has been formatted, so that its daemon starts
// there afresh. It deletes no data: the daemon itself formats, and only an empty directory.
func AllowFormat(formatted disk.Register, dirs []Dir, given string) (Dir, error) {
	path, err := filepath.Abs(given)
	if err != nil {
		return Dir{}, err
	}
	var paths []string
	for _, dir := range dirs {
		if paths = append(paths, dir.Path); dir.Path != path {
			continue
		}
		err := formatted.Inspect(disk.OS{}, path, dir.Owner)
		if err == nil {
			err = fmt.Errorf("%s is not waiting to be formatted, and --format deletes nothing: to discard what it holds, stop the node and move it away first", path)
		} else if errors.Is(err, disk.ErrVanished) {
			err = formatted.Forget(disk.OS{}, path, dir.Owner)
		}
		return dir, err
	}
	return Dir{}, fmt.Errorf("%s is no data directory of this host: name one of %q", path, paths)
}

// CheckOwn says why a server of that name could not run on this machine, in cfg's cluster.
func CheckOwn(ctx context.Context, cfg *config.Config, name string) error {
	first := hostOf(cfg.Nodes()[len(cfg.Nodes())-1])
	switch addresses := resolve(ctx, []string{name, first}); {
	case !isOwn(addresses[name]):
		return fmt.Errorf("%s is not this machine: use a name or address of its own, at which the others reach it", name)
	case addresses[name].IsLoopback() && addresses[first].IsValid() && !addresses[first].IsLoopback():
		return fmt.Errorf("%s is %s here, which other machines cannot reach: give it its real address in /etc/hosts", name, addresses[name])
	}
	return nil
}
