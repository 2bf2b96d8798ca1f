package members

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Plan is what an operator says of a new member. The rest is as another of its role has it.
type Plan struct {
	Role string
	// Name is "" for the next free one.
	Name string
	// Host is HOST or HOST:PORT. Other ports keep their distance from that one.
	Host string
	Dirs []string
	Rack string
	// Spare gives a free address. If set, it stands in for Host, and Dirs default to the name.
	Spare func() (string, error)
}

// CheckRole refuses what no member can be.
func CheckRole(role string) error {
	if !slices.Contains([]string{config.RoleNameNode, config.RoleJournalNode, config.RoleDataNode}, role) {
		return errs.Invalid.Errorf("there is no role %q: use namenode, journalnode or datanode", role)
	}
	return nil
}

// Member works the plan out. A node that cfg has under that name and on that host is taken as it is.
func (p Plan) Member(cfg *config.Config) (*wire.Member, error) {
	all := &wire.Roster{Members: cfg.Describe()}
	host, port, err := net.SplitHostPort(p.Host)
	if err != nil {
		host = strings.Trim(p.Host, "[]")
	}
	if m := all.Member(p.Name); m.GetRole() == p.Role && (host == "" || host == config.Machine(m.Address)) {
		return cmp.Or(cfg.Roster().Member(p.Name), m), nil
	}
	i := slices.IndexFunc(all.Members, func(m *wire.Member) bool { return m.Role == p.Role })
	if err := CheckRole(p.Role); err != nil {
		return nil, err
	} else if i < 0 {
		return nil, errs.Invalid.Errorf("the cluster has no %s to add another to: see 'steadfs convert'", p.Role)
	}
	like := all.Members[i]
	m := &wire.Member{Name: cmp.Or(p.Name, string(cfg.FreeName(p.Role))), Role: p.Role, Dirs: p.Dirs, Rack: p.Rack}
	switch {
	case host == "" && p.Spare == nil:
		return nil, errs.Invalid.Errorf("name the HOST of the new %s", p.Role)
	case p.Rack != "" && p.Role != config.RoleDataNode, len(p.Dirs) > 1 && p.Role != config.RoleDataNode:
		return nil, errs.Invalid.Errorf("only a DataNode has a rack, or several directories: leave that out")
	case len(m.Dirs) == 0 && p.Spare != nil:
		m.Dirs = []string{m.Name}
	case len(m.Dirs) == 0:
		m.Dirs = like.Dirs
	}
	shift := 0
	if port != "" {
		if err := config.CheckAddress(p.Host); err != nil {
			return nil, errs.Invalid.Errorf("%w", err)
		}
		shift = portOf(p.Host) - portOf(like.Address)
	}
	theirs := []string{like.Address, like.WebAddress, like.ZkfcAddress, like.ZkfcWebAddress}
	for i, own := range []*string{&m.Address, &m.WebAddress, &m.ZkfcAddress, &m.ZkfcWebAddress} {
		switch {
		case theirs[i] == "":
		case host == "":
			if *own, err = p.Spare(); err != nil {
				return nil, err
			}
		default:
			*own = net.JoinHostPort(host, strconv.Itoa(portOf(theirs[i])+shift))
		}
	}
	return m, nil
}

func portOf(address string) int {
	_, text, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(text) // it has been checked
	return port
}
