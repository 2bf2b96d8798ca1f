package config

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// Names appear in file names, znodes and command lines.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

var fencingPattern = regexp.MustCompile(`(?s)^(epoch|sshfence|sshfence\(.*\)|shell\(.+\))$`)

// problem is a mistake and its cure, at a key of the file.
type problem struct{ key, text string }

// checker keeps the first problem that it is told of.
type checker struct {
	first *problem
	// owners maps each name, address and directory to the node that has it.
	owners map[string]ids.Node
}

func (k *checker) require(ok bool, key, format string, args ...any) {
	if !ok && k.first == nil {
		k.first = &problem{key, fmt.Sprintf(format, args...)}
	}
}

func (c *Config) check() *problem {
	k := &checker{owners: map[string]ids.Node{}}
	k.require(c.Version >= 1, "version", "version %d does not exist: write version = %d", c.Version, Version)
	k.require(c.Cluster != "", "cluster-id", `cluster-id is missing: add a line such as cluster-id = "prod-7f3a9c", unlike any other cluster's`)
	k.name("cluster-id", string(c.Cluster))
	k.name("nameservice", c.Nameservice)
	k.nodes(c)
	k.security(c)
	k.policy(c)
	k.ha(c.HA)
	k.switches(c)
	k.backups(c)
	k.limits(c)
	return k.first
}

func (k *checker) nodes(c *Config) {
	for i, n := range c.NameNodes {
		at := fmt.Sprintf("namenode.%d.", i)
		k.node(at, n.Name, n.Address)
		k.nodeName(at+"name", n.ZKFCName())
		if c.HA.Elects() || n.ZKFCAddress != "" {
			k.ownAddress(at+"zkfc-address", n.ZKFCName(), n.ZKFCAddress)
		}
		k.dir(at+"dir", n.Name, n.Address, n.Dir)
		k.webAddress(at+"web-address", n.Name, n.WebAddress)
		k.webAddress(at+"zkfc-web-address", n.ZKFCName(), n.ZKFCWebAddress)
	}
	for i, n := range c.JournalNodes {
		at := fmt.Sprintf("journalnode.%d.", i)
		k.node(at, n.Name, n.Address)
		k.dir(at+"dir", n.Name, n.Address, n.Dir)
		k.webAddress(at+"web-address", n.Name, n.WebAddress)
	}
	for i, n := range c.DataNodes {
		at := fmt.Sprintf("datanode.%d.", i)
		k.node(at, n.Name, n.Address)
		k.require(len(n.Dirs) > 0, at+"dirs", `%s has no dirs: add one for each disk, like dirs = ["/data/steadfs"]`, n.Name)
		for _, dir := range n.Dirs {
			k.dir(at+"dirs", n.Name, n.Address, dir)
		}
		k.webAddress(at+"web-address", n.Name, n.WebAddress)
	}
	k.require(len(c.NameNodes) > 0 || c.hasRoster(), "", "there is no NameNode: add a [[namenode]] table for each")
}

func (k *checker) node(at string, name ids.Node, address string) {
	k.require(name != "", at+"name", `this node has no name: add a line such as name = "node1"`)
	k.name(at+"name", string(name))
	k.nodeName(at+"name", name)
	k.ownAddress(at+"address", name, address)
}

func (k *checker) name(key, name string) {
	k.require(namePattern.MatchString(name), key, "%q is not a valid name: use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
}

func (k *checker) nodeName(key string, name ids.Node) {
	k.require(k.claim("name "+string(name), name) == "", key, "two nodes are named %q: rename one", name)
}

// claim gives thing to a node, and returns the one that had it already.
func (k *checker) claim(thing string, name ids.Node) (earlier ids.Node) {
	earlier, k.owners[thing] = k.owners[thing], name
	return earlier
}

func (k *checker) claimAddress(address string, name ids.Node) (earlier ids.Node) {
	return k.claim("address "+strings.ToLower(address), name)
}

func (k *checker) ownAddress(key string, name ids.Node, address string) {
	k.require(address != "", key, `%s has no address: add a line such as %s = "HOST:PORT"`, name, key[len(parent(key))+1:])
	k.address(key, address)
	k.require(strings.HasSuffix(key, "web-address") || !net.ParseIP(Machine(address)).IsUnspecified(), key,
		"no other host can dial %s: write the name or address at which they reach %s", address, name)
	earlier := k.claimAddress(address, name)
	k.require(earlier == "", key, "%s and %s both have the address %s: give each its own port", earlier, name, address)
}

func (k *checker) webAddress(key string, name ids.Node, address string) {
	if address != "" {
		k.ownAddress(key, name, address)
	}
}

func (k *checker) address(key, address string) {
	err := CheckAddress(address)
	k.require(err == nil, key, "%v", err)
}

// CheckAddress refuses anything but HOST:PORT.
func CheckAddress(address string) error {
	host, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || port[0] == '0' || host == "" || strings.ContainsAny(host, " \t,/") {
		return fmt.Errorf(`%q is not an address: write it as HOST:PORT, like "10.0.0.1:2181"`, address)
	}
	return nil
}

// dir checks a data directory. Nodes on different hosts may use the same path.
func (k *checker) dir(key string, name ids.Node, address, dir string) {
	k.require(dir != "", key, "%s has no directory: give it one of its own", name)
	k.path(key, dir)
	earlier := k.claim("dir "+Machine(address)+" "+dir, name)
	k.require(earlier == "", key, "%s and %s both use the directory %s: give each its own", earlier, name, dir)
}

func (k *checker) path(key, path string) {
	k.require(!homeRelative(path), key, "%q starts with ~, which is not expanded: write the whole path", path)
	k.require(strings.TrimSpace(path) == path && !strings.ContainsFunc(path, unicode.IsControl), key,
		"%q ends in a space or holds a control character: remove it, and write / between names", path)
}

func (k *checker) ha(ha HA) {
	switch ha.Election {
	case ElectionFile:
		k.require(ha.LockDir != "", "ha.election", `the file election has no lock-dir: add to [ha] a directory that every ZKFC sees, or use election = "zookeeper"`)
	case ElectionZooKeeper:
		k.require(len(ha.ZooKeeper) > 0, "ha.election", `no ZooKeeper server is named: add to [ha] a line such as zookeeper = ["HOST:2181"]`)
	default:
		k.require(!ha.Elects(), "ha.election", `unknown election %q: use "file", "zookeeper" or "manual"`, ha.Election)
	}
	k.zooKeeper(ha)
	k.require(len(ha.Fencing) > 0, "ha.fencing", `there is no fencing method: use fencing = ["epoch"]`)
	for _, method := range ha.Fencing {
		k.require(fencingPattern.MatchString(method), "ha.fencing", `unknown fencing method %q: use "epoch", "sshfence", "sshfence(USER:PORT)" or "shell(COMMAND)"`, method)
	}
	k.path("ha.lock-dir", ha.LockDir)
	k.path("ha.ssh-key", ha.SSHKey)
	k.path("ha.ssh-known-hosts", ha.SSHKnownHosts)
}

func (k *checker) limits(c *Config) {
	s := c.Storage
	k.require(s.RepairRate > 0, "storage.repair-rate", `repair-rate must be above zero: write it like "100MiB"`)
	k.require(s.ScrubRate > 0, "storage.scrub-rate", `scrub-rate must be above zero: write it like "8MiB"`)
	k.require(s.DeadAfter.Duration > s.Heartbeat.Duration, "storage.dead-after", "dead-after (%s) is not longer than heartbeat (%s): raise it", s.DeadAfter, s.Heartbeat)
	k.require(c.Leases.HardLimit.Duration >= c.Leases.SoftLimit.Duration, "leases.hard-limit", "hard-limit (%s) is below soft-limit (%s): raise it", c.Leases.HardLimit, c.Leases.SoftLimit)
	k.require(c.Journal.Cap >= c.Journal.Keep, "journal.cap", "cap is below keep: raise it")
}
