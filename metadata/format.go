package metadata

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// Format gives a stopped NameNode an empty state. If it has one, that is
// errs.Exists; with force, it is first saved as a backup, whose path is returned.
// The journal is left alone, so the NameNode catches up with any history there.
func Format(env daemon.Env, force bool) (saved string, err error) {
	n, closeAll, err := open(env)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, closeAll()) }()
	if n.store.Applied() == 0 && n.store.Damage() == nil {
		return "", nil
	}
	if saved, err = n.setAside(force); err != nil {
		return "", err
	}
	return saved, n.store.Replace(func() (*wire.ImagePage, error) { return new(wire.ImagePage), nil }, nil)
}

// Bootstrap gives a stopped NameNode a copy of another's state. It treats a state
// that is there as Format does, and fails with errs.Unavailable if no other
// NameNode has one to give.
func Bootstrap(ctx context.Context, env daemon.Env, force bool) (saved string, err error) {
	n, closeAll, err := open(env)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, closeAll()) }()
	if n.store.Applied() > 0 {
		if saved, err = n.setAside(force); err != nil {
			return "", err
		}
	}
	return saved, n.fetchImage(ctx, 0)
}

// setAside durably saves a state that is about to be replaced: it may be the only one.
func (n *namenode) setAside(force bool) (path string, err error) {
	if !force {
		return "", errs.Exists.Errorf("%s already holds a namespace", n.self.Dir)
	}
	path, err = n.saveBackup()
	if errors.Is(err, store.ErrDamaged) {
		return filepath.Join(n.self.Dir, store.DamagedDir), nil // where its replacement will put it
	}
	return path, err
}

func (n *namenode) saveBackup() (path string, err error) {
	view, err := n.store.View()
	if err != nil {
		return "", err
	}
	defer view.Close()
	path = filepath.Join(n.self.Dir, fmt.Sprintf("replaced-%d.backup", view.Txid()))
	// A backup of that name may be there, and be the only good one: keep it until this is whole.
	temp := filepath.Join(n.self.Dir, "replaced.new")
	_ = n.env.Disk.Remove(temp) // an earlier attempt's; Create reports any that stays
	f, err := n.env.Disk.Create(temp)
	if err != nil {
		return "", err
	}
	_, err = writeBackup(io.NewOffsetWriter(f, 0), n.env.Config.Cluster, view.Pages())
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return "", errors.Join(err, n.env.Disk.Remove(temp))
	}
	return path, errors.Join(n.env.Disk.Rename(temp, path), n.env.Disk.SyncDir(n.self.Dir))
}
