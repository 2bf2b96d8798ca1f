package election

import (
	"cmp"
	"encoding/json"
	"errors"
	"path"

	"github.com/go-zookeeper/zk"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

const (
	rootZnode  = "/steadfs-ha"
	anyVersion = -1
	// resetTries allows for ZKFCs that move during a format.
	resetTries = 5
	formatCure = "run 'steadfs zkfc -formatZK -force'"
)

// Znode is the path under which a cluster's election lives.
func Znode(cfg *config.Config) string {
	return path.Join(cfg.HA.ZooKeeper.Chroot(), rootZnode, cfg.Nameservice)
}

// znodes reads and writes an election's state, below any chroot:
//
//	/steadfs-ha/NAME            {"format":1,"cluster":ID,"election":N}
//	  ActiveStandbyElectorLock  the same with "node", ephemeral
//	  ActiveBreadCrumb          the same with "node", persistent
//
// Every swap is one transaction that also writes the parent, whose version is
// therefore the stamp of the whole. Only the lock's lapse goes around it.
type znodes struct {
	*session
	cfg *config.Config
}

type record struct {
	Format   int          `json:"format"`
	Cluster  ids.Cluster  `json:"cluster"`
	Election ids.Election `json:"election"`
	Node     ids.Node     `json:"node,omitempty"`
}

type stamp struct {
	session *session
	version int32
}

func (n znodes) root() string       { return path.Dir(n.parent()) }
func (n znodes) parent() string     { return Znode(n.cfg) }
func (n znodes) lock() string       { return path.Join(n.parent(), LockName) }
func (n znodes) breadcrumb() string { return path.Join(n.parent(), BreadcrumbName) }

func (n znodes) encode(number ids.Election, node ids.Node) []byte {
	data, _ := json.Marshal(record{format, n.cfg.Cluster, number, node}) // plain fields always encode
	return data
}

// explain gives the library's errors a kind and a cure.
func (n znodes) explain(err error) error {
	switch {
	case errs.KindOf(err) != errs.Internal:
		return err
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed):
		return n.denied()
	}
	return unreachable(n.cfg, err)
}

// read returns a nil Stat for a znode that does not exist.
func (n znodes) read(znode string) (r record, stat *zk.Stat, err error) {
	data, stat, err := n.conn.Get(znode)
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return r, nil, nil
	case err != nil:
		return r, nil, err
	case znode == n.parent() && len(data) == 0: // made by ZooKeeper's operator, for its ACL
		return r, stat, nil
	}
	err = json.Unmarshal(data, &r)
	if r.Format <= format && (err != nil || r.Format < 1 || (r.Node == "") != (znode == n.parent())) {
		return record{}, stat, errs.Corrupt.Errorf("the znode %s is not as steadfs writes it: %s", znode, formatCure)
	}
	return r, stat, admit("the znode "+znode, r.Format, r.Cluster, n.cfg.Cluster, "choose another nameservice or chroot, or if that cluster is gone and had no secret, "+formatCure)
}

func (n znodes) readParent() (record, *zk.Stat, error) { return n.read(n.parent()) }

func (n znodes) createParent() error {
	if err := checkSecret(n.cfg, n.logins); err != nil {
		return err
	}
	if err := n.createRoot(); err != nil {
		return err
	}
	exists, _, err := n.conn.Exists(n.parent())
	if err == nil && !exists {
		if err = n.closeRoot(); err == nil {
			_, err = n.conn.Create(n.parent(), n.encode(0, ""), zk.FlagPersistent, n.acl())
		}
	}
	if exists || errors.Is(err, zk.ErrNodeExists) {
		return errs.Exists.Errorf("the znode %s already exists", n.parent())
	}
	return err
}

func (n znodes) look() (View, error) {
	if err := errors.Join(n.watch(n.parent()), n.watch(n.lock())); err != nil {
		return View{}, err
	}
	// The parent first: if the rest is newer, a swap from this view fails.
	parent, parentStat, err := n.readParent()
	if err != nil {
		return View{}, err
	}
	if parentStat == nil {
		if err := n.createParent(); err != nil && !errors.Is(err, errs.Exists) {
			return View{}, err
		}
		return n.look()
	}
	lock, lockStat, err := n.read(n.lock())
	if err != nil {
		return View{}, err
	}
	breadcrumb, _, err := n.read(n.breadcrumb())
	return View{
		State: State{Holder: lock.Node, Number: parent.Election, Breadcrumb: breadcrumb.Node},
		Mine:  lockStat != nil && lockStat.EphemeralOwner == n.conn.SessionID(),
		Stamp: stamp{n.session, parentStat.Version},
	}, err
}

func (n znodes) swap(from View, to State) (View, error) {
	at := from.Stamp.(stamp)
	if at.session != n.session {
		return View{}, errChanged
	}
	ops := []any{&zk.SetDataRequest{Path: n.parent(), Data: n.encode(to.Number, ""), Version: at.version}}
	if from.Mine && to.Holder != "" {
		ops = append(ops, &zk.SetDataRequest{Path: n.lock(), Data: n.encode(to.Number, to.Holder), Version: anyVersion})
	} else {
		ops = append(ops, n.replace(n.lock(), zk.FlagEphemeral, from.Holder, to.Holder, to.Number)...)
	}
	if from.Breadcrumb != to.Breadcrumb {
		ops = append(ops, n.replace(n.breadcrumb(), zk.FlagPersistent, from.Breadcrumb, to.Breadcrumb, to.Number)...)
	}
	if err := n.commit(ops); err != nil {
		return View{}, err
	}
	return View{State: to, Mine: to.Holder != "", Stamp: stamp{n.session, at.version + 1}}, nil
}

func (n znodes) replace(znode string, flags int32, from, to ids.Node, number ids.Election) (ops []any) {
	if from != "" {
		ops = append(ops, &zk.DeleteRequest{Path: znode, Version: anyVersion})
	}
	if to != "" {
		ops = append(ops, &zk.CreateRequest{Path: znode, Data: n.encode(number, to), Acl: n.acl(), Flags: flags})
	}
	return ops
}

func (n znodes) commit(ops []any) error {
	_, err := n.conn.Multi(ops...)
	if errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNodeExists) {
		return errChanged
	}
	return err
}

// reset clears the lock and the breadcrumb. The election's number stays.
func (n znodes) reset() (err error) {
	if _, err := n.conn.SetACL(n.parent(), n.acl(), anyVersion); err != nil {
		return err
	}
	if err := n.closeRoot(); err != nil {
		return err
	}
	for range resetTries {
		if err = n.tryReset(); !errors.Is(err, errs.Busy) {
			break
		}
	}
	return err
}

func (n znodes) tryReset() error {
	parent, stat, err := n.readParent() // whatever is wrong with its content is what a format cures
	if stat == nil {
		return cmp.Or(err, errChanged)
	}
	children, _, err := n.conn.Children(n.parent())
	if err != nil {
		return err
	}
	ops := []any{&zk.SetDataRequest{Path: n.parent(), Data: n.encode(parent.Election, ""), Version: stat.Version}}
	for _, child := range children {
		if child == LockName || child == BreadcrumbName {
			ops = append(ops, &zk.DeleteRequest{Path: path.Join(n.parent(), child), Version: anyVersion})
		}
	}
	return n.commit(ops)
}
