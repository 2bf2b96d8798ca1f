package election

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// Who may do what. ZooKeeper's ACLs are not inherited, and it is the parent's that
// says who may create or delete a znode.
//
//	CHROOT      anyone, anything: it is not ours, and cannot be deleted while it holds ours
//	steadfs-ha  anyone may add a cluster; nobody may delete one, or change that
//	NAME and    this cluster's nodes, anything; anyone may read, unless zookeeper-auth is set
//	its children
//
// They hold nothing secret, and reading lets 'doctor' work on a host that only mounts.
//
// A ZKFC never changes the ACL of a znode that exists, as another ZKFC may be
// of a release that has no secret. Only a format does.
var rootACL = zk.WorldACL(zk.PermCreate | zk.PermRead)

// logins lists the USER:PASSWORD pairs that this host has.
func logins(cfg *config.Config) (all []string) {
	if dir := cfg.Security.Credentials; dir != "" {
		if secret := credentials.At(dir).ZooKeeperSecret(); secret != "" {
			all = append(all, "steadfs:"+secret)
		}
	}
	if auth := cfg.HA.ZooKeeperAuth; auth != "" {
		all = append(all, auth)
	}
	return all
}

func (n znodes) acl() (acl []zk.ACL) {
	if len(n.logins) == 0 {
		return zk.WorldACL(zk.PermAll)
	}
	for _, login := range n.logins {
		user, password, _ := strings.Cut(login, ":")
		acl = append(acl, zk.DigestACL(zk.PermAll, user, password)...)
	}
	if n.cfg.HA.ZooKeeperAuth == "" {
		acl = append(acl, zk.WorldACL(zk.PermRead)...)
	}
	return acl
}

// checkSecret keeps a host with no secret from making a secure cluster's znodes open.
func checkSecret(cfg *config.Config, logins []string) error {
	if dir := cfg.Security.Credentials; dir != "" && len(logins) == 0 {
		return errs.Denied.Errorf("only a node's bundle has the secret of %s, and %s is not one: run this on a server, as root", Znode(cfg), dir)
	}
	return nil
}

// createRoot makes the chroot and the znode that clusters share, where they are missing.
func (n znodes) createRoot() error {
	at := "/"
	for name := range strings.SplitSeq(n.root()[1:], "/") {
		acl := zk.WorldACL(zk.PermAll)
		if at = path.Join(at, name); at == n.root() {
			acl = rootACL
		}
		_, err := n.conn.Create(at, nil, zk.FlagPersistent, acl)
		// One who may not write there can still use what an operator has made.
		if err != nil && !errors.Is(err, zk.ErrNodeExists) && !errors.Is(err, zk.ErrNoAuth) {
			if errors.Is(err, zk.ErrNoNode) { // its parent was refused
				return zk.ErrNoAuth
			}
			return err
		}
	}
	return nil
}

// closeRoot restricts a root that is open to all. Any other ACL is an operator's choice.
func (n znodes) closeRoot() error {
	open, err := n.isOpen(n.root())
	if open {
		_, err = n.conn.SetACL(n.root(), rootACL, anyVersion)
	}
	if errors.Is(err, zk.ErrNoAuth) { // another has just closed it
		return nil
	}
	return err
}

// isOpen reports whether a znode exists, and lets anyone do anything.
func (n znodes) isOpen(znode string) (bool, error) {
	acl, _, err := n.conn.GetACL(znode)
	if errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNoAuth) {
		return false, nil
	}
	return slices.Equal(acl, zk.WorldACL(zk.PermAll)), err
}

func (n znodes) denied() error {
	return errs.Denied.Errorf("ZooKeeper refuses access to %s: set zookeeper-auth in [ha] to the USER:PASSWORD that it was made with, "+
		"or if it is another cluster's, choose another nameservice or chroot", n.parent())
}
