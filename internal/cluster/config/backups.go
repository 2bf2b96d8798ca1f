package config

import (
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/steadfs/steadfs/internal/base/ids"
)

const (
	// MaxBackups bounds one offer.
	MaxBackups = 8
	// MaxPlaces bounds all offers together, as every process looks for a NameNode in each place.
	MaxPlaces         = 128
	defaultPortOffset = 100
	backupInfix       = "-backup"
	// portsPerBackup are for the NameNode, its ZKFC and their web addresses.
	portsPerBackup = 4
)

// Offer is a node's willingness to carry backup NameNodes on its host.
type Offer struct {
	MaxBackups int `toml:"max-backups,omitempty"`
	// PortOffset leads from the node's own port to the first of the offer's Ports.
	PortOffset int    `toml:"port-offset,omitempty"`
	Group      string `toml:"group,omitempty"`
	BackupDir  string `toml:"backup-dir,omitempty"`
}

// Ports is how many consecutive ports the offer takes.
func (o Offer) Ports() int { return 1 + portsPerBackup*o.MaxBackups }

// Host is an offer, worked out. The name and addresses of each backup that it
// may carry follow from the file alone, so nobody has to be told of a new one.
type Host struct {
	// Name is that of the node that makes the offer.
	Name ids.Node
	// Address is where the offer is served.
	Address, Rack, Group, Dir string
	// Places are the backups that it may carry.
	Places []NameNode

	key string // the node's table in the file
}

// Hosts lists the offers.
func (c *Config) Hosts() (hosts []Host) {
	for i, n := range c.JournalNodes {
		if n.MaxBackups > 0 {
			hosts = append(hosts, c.host(fmt.Sprint("journalnode.", i), n.Offer, Node{Name: n.Name, Address: n.Address, Dir: n.Dir, WebAddress: n.WebAddress}))
		}
	}
	for i, n := range c.DataNodes {
		if n.MaxBackups > 0 && len(n.Dirs) > 0 {
			h := c.host(fmt.Sprint("datanode.", i), n.Offer, Node{Name: n.Name, Address: n.Address, Dir: n.Dirs[0], WebAddress: n.WebAddress})
			h.Rack = n.Rack
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (c *Config) host(key string, o Offer, n Node) Host {
	_, own, _ := net.SplitHostPort(n.Address)
	port, _ := strconv.Atoi(own) // the check reports a bad address
	port += cmp.Or(o.PortOffset, defaultPortOffset)
	beside := func(address string, step int) string {
		if address == "" {
			return ""
		}
		return net.JoinHostPort(Machine(address), strconv.Itoa(port+step))
	}
	h := Host{Name: n.Name, Address: beside(n.Address, 0), Rack: c.RackOf(n.Address), Group: o.Group, Dir: cmp.Or(o.BackupDir, n.Dir+"-backups"), key: key}
	for i := range min(o.MaxBackups, MaxBackups) {
		name, at := fmt.Sprintf("%s%s%d", n.Name, backupInfix, i+1), 1+portsPerBackup*i
		h.Places = append(h.Places, NameNode{
			Name: ids.Node(name), Host: n.Name, Dir: filepath.Join(h.Dir, name, "data"),
			Address: beside(n.Address, at), ZKFCAddress: beside(n.Address, at+1),
			WebAddress: beside(n.WebAddress, at+2), ZKFCWebAddress: beside(n.WebAddress, at+3),
		})
	}
	return h
}

// Machine is the host part of an address.
func Machine(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

// RackOf is the rack of the first DataNode on an address's machine, if any.
func (c *Config) RackOf(address string) string {
	for _, n := range c.DataNodes {
		if Machine(n.Address) == Machine(address) {
			return n.Rack
		}
	}
	return ""
}

// Members lists every NameNode that may exist: those in the file, then a place
// for each backup. Most places are vacant, and do not answer.
func (c *Config) Members() []NameNode {
	members := slices.Clone(c.NameNodes)
	for _, h := range c.Hosts() {
		members = append(members, h.Places...)
	}
	return members
}

// PossibleNodes is Nodes, then the NameNode and ZKFC of each place for a backup.
func (c *Config) PossibleNodes() []Node {
	nodes := c.Nodes()
	for _, n := range c.Members()[len(c.NameNodes):] {
		nodes = append(nodes, n.Node(), n.ZKFC())
	}
	return nodes
}

func (k *checker) backups(c *Config) {
	ha := c.HA
	k.require(ha.Standbys >= 0, "ha.standbys", "standbys is negative: write how many are wanted, like 1")
	k.require(ha.BackupRetries >= -1, "ha.backup-retries", "backup-retries is below -1: write a count, or -1 for no limit")
	for i, n := range c.JournalNodes {
		k.offer(fmt.Sprintf("journalnode.%d.", i), n.Name, n.Offer, ha)
	}
	for i, n := range c.DataNodes {
		k.offer(fmt.Sprintf("datanode.%d.", i), n.Name, n.Offer, ha)
	}
	places := 0
	for _, h := range c.Hosts() {
		places += len(h.Places)
		k.require(places <= MaxPlaces, h.key+".max-backups", "more than %d backups are offered in all: take max-backups from some nodes", MaxPlaces)
		k.dir(h.key+".backup-dir", h.Name+"'s offer", h.Address, h.Dir)
		k.offeredAddress(h, h.Address)
		for _, n := range h.Places {
			k.name(h.key+".name", string(n.Name))
			for _, node := range []Node{n.Node(), n.ZKFC()} {
				k.nodeName(h.key+".max-backups", node.Name)
				k.offeredAddress(h, node.Address)
				k.offeredAddress(h, node.WebAddress)
			}
		}
	}
	for _, excluded := range ha.BackupExclude {
		k.require(c.hasNodeOrMachine(excluded) || c.hasRoster(),
			"ha.backup-exclude", "backup-exclude names %q, which is neither a node nor a node's host: correct it", excluded)
	}
}

func (k *checker) offer(at string, name ids.Node, o Offer, ha HA) {
	k.require(o.MaxBackups >= 0 && o.MaxBackups <= MaxBackups, at+"max-backups", "max-backups is %d: use 0 to %d", o.MaxBackups, MaxBackups)
	k.require(o.MaxBackups == 0 || ha.Elects(), at+"max-backups", "%s offers backups, but %s: remove max-backups", name, ha.noElection())
}

func (k *checker) offeredAddress(h Host, address string) {
	if address == "" {
		return
	}
	key := h.key + ".port-offset"
	k.require(CheckAddress(address) == nil, key, "%s's backups would need %s, which is no address: change its port-offset", h.Name, address)
	earlier := k.claimAddress(address, h.Name+"'s offer")
	k.require(earlier == "", key, "%s's backups would need %s, which %s has: change its port-offset", h.Name, address, earlier)
}
