package config

import "github.com/steadfs/steadfs/internal/base/ids"

// Node is one daemon of any role.
type Node struct {
	// Name is unique in the cluster.
	Name ids.Node
	// Entry names the table that describes it: a ZKFC's is its NameNode's.
	Entry   ids.Node
	Role    string
	Address string
	// Dir is its first data directory; a ZKFC has none.
	Dir string
	// WebAddress is empty if it serves no HTTP.
	WebAddress string
}

// Node is the NameNode as a daemon.
func (n NameNode) Node() Node {
	return Node{n.Name, n.Name, RoleNameNode, n.Address, n.Dir, n.WebAddress}
}

// ZKFC is the daemon beside the NameNode.
func (n NameNode) ZKFC() Node {
	return Node{n.ZKFCName(), n.Name, RoleZKFC, n.ZKFCAddress, "", n.ZKFCWebAddress}
}

// Nodes lists every daemon in the file: NameNodes, ZKFCs, JournalNodes, then
// DataNodes. A cluster that does not elect has no ZKFCs.
func (c *Config) Nodes() []Node {
	var nodes []Node
	for _, n := range c.NameNodes {
		nodes = append(nodes, n.Node())
	}
	for _, n := range c.NameNodes {
		if c.HA.Elects() {
			nodes = append(nodes, n.ZKFC())
		}
	}
	for _, n := range c.JournalNodes {
		nodes = append(nodes, Node{n.Name, n.Name, RoleJournalNode, n.Address, n.Dir, n.WebAddress})
	}
	for _, n := range c.DataNodes {
		node := Node{n.Name, n.Name, RoleDataNode, n.Address, "", n.WebAddress}
		if len(n.Dirs) > 0 {
			node.Dir = n.Dirs[0]
		}
		nodes = append(nodes, node)
	}
	return nodes
}
