package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// ErrRemoved ends a daemon that is no longer a member.
var ErrRemoved = errors.New("it has been removed from the cluster, and its name is refused: to use its host again, add a new member there with an empty directory")

// Under returns c's file under a roster, or alone for nil.
func (c *Config) Under(r *wire.Roster) *Config {
	file := c.File()
	if r == nil {
		return file
	}
	next := *file
	next.origin.file = file
	next.ListMembers(r)
	next.anchor(next.origin.dir)
	for key, value := range r.Settings {
		_ = next.set(key, value) // a key of a later release means nothing here
	}
	return &next
}

// ListMembers changes c's tables of nodes to follow a roster:
//
//   - A member that c has keeps its table, so that it can be moved or given a disk by editing the file.
//   - A NameNode or DataNode that only c has stays, unless it has been removed.
//   - A JournalNode that only c has goes.
//
// A roster of another policy is from before a conversion, and its members do not apply.
func (c *Config) ListMembers(r *wire.Roster) {
	if r == nil {
		return
	}
	c.origin.roster, c.VotersNumber = r, r.VotersNumber
	c.NameNodes, c.JournalNodes, c.DataNodes = slices.Clone(c.NameNodes), slices.Clone(c.JournalNodes), slices.Clone(c.DataNodes)
	for i, n := range c.DataNodes {
		c.DataNodes[i].Dirs = slices.Clone(n.Dirs)
	}
	if r.Policy != c.HA.Policy {
		// The new journal must refuse whoever believes in the old one's voters.
		c.VotersNumber += min(c.VotersNumber, 1)
		return
	}
	c.NameNodes = slices.DeleteFunc(c.NameNodes, func(n NameNode) bool { return r.HasRemoved(string(n.Name)) })
	c.DataNodes = slices.DeleteFunc(c.DataNodes, func(n DataNode) bool { return r.HasRemoved(string(n.Name)) })
	c.JournalNodes = slices.DeleteFunc(c.JournalNodes, func(n JournalNode) bool { return r.Member(string(n.Name)) == nil })
	listed := map[ids.Node]bool{}
	for _, n := range c.Nodes() {
		listed[n.Name] = true
	}
	for _, m := range r.Members {
		if !listed[ids.Node(m.Name)] {
			c.list(m)
		}
	}
	for i, n := range c.JournalNodes {
		c.JournalNodes[i].Standing = StandingOf(r.Member(string(n.Name)))
	}
	if r.HasRemoved(string(c.HA.Preferred)) {
		c.HA.Preferred, c.HA.AllowFailback, c.HA.RestartBackup = "", nil, nil
	}
	c.HA.BackupExclude = slices.DeleteFunc(slices.Clone(c.HA.BackupExclude), func(name string) bool { return !c.hasNodeOrMachine(name) })
}

// StandingOf is a JournalNode's part in the journal.
func StandingOf(m *wire.Member) Standing {
	switch {
	case m.Voter:
		return Voter
	case m.Leaving:
		return Departing
	}
	return Learner
}

func (c *Config) hasNodeOrMachine(name string) bool {
	return slices.ContainsFunc(c.Nodes(), func(n Node) bool { return string(n.Name) == name || Machine(n.Address) == name })
}

func (c *Config) list(m *wire.Member) {
	name, dir := ids.Node(m.Name), ""
	if len(m.Dirs) > 0 {
		dir = m.Dirs[0]
	}
	offer := Offer{MaxBackups: int(m.MaxBackups), PortOffset: int(m.PortOffset), Group: m.Group, BackupDir: m.BackupDir}
	switch m.Role {
	case RoleNameNode:
		c.NameNodes = append(c.NameNodes, NameNode{Name: name, Address: m.Address, ZKFCAddress: m.ZkfcAddress, Dir: dir, WebAddress: m.WebAddress, ZKFCWebAddress: m.ZkfcWebAddress})
	case RoleJournalNode:
		c.JournalNodes = append(c.JournalNodes, JournalNode{Name: name, Address: m.Address, Dir: dir, WebAddress: m.WebAddress, Offer: offer})
	case RoleDataNode:
		c.DataNodes = append(c.DataNodes, DataNode{
			Name: name, Address: m.Address, Dirs: slices.Clone(m.Dirs), Rack: m.Rack, Capacity: Size(m.Capacity), WebAddress: m.WebAddress, Offer: offer,
		})
	}
}

// Describe gives c's tables of nodes as a roster has them.
func (c *Config) Describe() (members []*wire.Member) {
	add := func(name ids.Node, role, address, web string, o Offer, dirs ...string) *wire.Member {
		m := &wire.Member{
			Name: string(name), Role: role, Address: address, WebAddress: web, Leaving: c.Roster().Member(string(name)).GetLeaving(),
			MaxBackups: int32(o.MaxBackups), PortOffset: int32(o.PortOffset), Group: o.Group, BackupDir: c.relative(o.BackupDir),
		}
		for _, dir := range dirs {
			m.Dirs = append(m.Dirs, c.relative(dir))
		}
		members = append(members, m)
		return m
	}
	for _, n := range c.NameNodes {
		m := add(n.Name, RoleNameNode, n.Address, n.WebAddress, Offer{}, n.Dir)
		m.ZkfcAddress, m.ZkfcWebAddress = n.ZKFCAddress, n.ZKFCWebAddress
	}
	for _, n := range c.JournalNodes {
		add(n.Name, RoleJournalNode, n.Address, n.WebAddress, n.Offer, n.Dir).Voter = n.Standing == Voter
	}
	for _, n := range c.DataNodes {
		m := add(n.Name, RoleDataNode, n.Address, n.WebAddress, n.Offer, n.Dirs...)
		m.Rack, m.Capacity = n.Rack, int64(n.Capacity)
	}
	return members
}

// relative undoes anchor, so that a cluster's directory can be moved.
func (c *Config) relative(path string) string {
	if c.origin.dir == "" {
		return path
	}
	return strings.TrimPrefix(path, c.origin.dir+"/")
}

// Admit says why c's cluster cannot have a roster, or returns nil.
func (c *Config) Admit(r *wire.Roster) error {
	next := c.Under(r)
	if len(next.JournalNodes) > MaxJournalNodes {
		return errs.Invalid.Errorf("a journal has at most %d JournalNodes: remove one first", MaxJournalNodes)
	}
	k := &checker{owners: map[string]ids.Node{}}
	k.nodes(next)
	k.backups(next)
	if k.limits(next); k.first != nil {
		return errs.Invalid.Errorf("%s", k.first.text)
	}
	return nil
}

// Removed reports whether a node, or the node that hosts a backup, is no longer a member.
func (c *Config) Removed(name ids.Node) bool {
	r := c.Roster()
	return r.GetPolicy() == c.HA.Policy && slices.ContainsFunc(r.GetRemoved(), func(gone string) bool {
		return string(name) == gone || strings.HasPrefix(string(name), gone+backupInfix)
	})
}

var namePrefixes = map[string]string{RoleNameNode: "nn", RoleJournalNode: "jn", RoleDataNode: "dn"}

// FreeName is a name such as "jn4" that no node has or has had, nor has as its directory.
func (c *Config) FreeName(role string) ids.Node {
	taken, after := map[string]bool{}, 0
	for _, n := range c.Nodes() {
		if taken[string(n.Name)], taken[filepath.Base(n.Dir)] = true, true; n.Role == role {
			after++
		}
	}
	for i := after + 1; ; i++ {
		if name := fmt.Sprint(namePrefixes[role], i); !taken[name] && !c.Roster().HasRemoved(name) {
			return ids.Node(name)
		}
	}
}

// Differences says where the file is overruled by the roster, or has more, each with its cure.
func (c *Config) Differences() (all []string) {
	r, file := c.Roster(), c.File()
	for _, key := range c.origin.written {
		if own := file.Setting(key); own != c.Setting(key) {
			all = append(all, fmt.Sprintf("%s is %s in this file, but the cluster's %s is in force: take it out of the file, or run 'steadfs config unset %[1]s'", key, own, c.Setting(key)))
		}
	}
	if r.GetPolicy() != c.HA.Policy {
		return all
	}
	for _, n := range file.Nodes() {
		switch name := string(n.Name); {
		case n.Role == RoleZKFC || r.Member(name) != nil || r.HasRemoved(name):
		case n.Role == RoleJournalNode:
			all = append(all, fmt.Sprintf("this file lists %s, which is no member and is ignored: take it out, and use 'steadfs member add journalnode'", name))
		default:
			all = append(all, fmt.Sprintf("only hosts whose file lists %s know of it: run 'steadfs member add %s --name %[1]s'", name, n.Role))
		}
	}
	return all
}
