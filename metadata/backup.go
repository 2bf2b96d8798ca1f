package metadata

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/nameservice"
	"github.com/steadfs/steadfs/internal/rpc"
	"github.com/steadfs/steadfs/internal/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// A backup is a gzip stream, whose checksum covers it all: this line, then
// wire.ImagePages, each after its length as a varint.
const (
	backupHeader  = "steadfs metadata backup %d of %q\n"
	backupVersion = 1
)

// Backup writes the active NameNode's state to w, and returns its txid.
func Backup(ctx context.Context, env daemon.Env, w io.Writer) (ids.Txid, error) {
	nameNodes := nameservice.Connect(env.Config, env.Network)
	defer nameNodes.Close()
	return writeBackup(w, env.Config.Cluster, pagesOf(ctx, nameNodes))
}

func writeBackup(w io.Writer, cluster ids.Cluster, next func() (*wire.ImagePage, error)) (ids.Txid, error) {
	z := gzip.NewWriter(w)
	if _, err := fmt.Fprintf(z, backupHeader, backupVersion, cluster); err != nil {
		return 0, err
	}
	for {
		page, err := next()
		if err != nil {
			return 0, err
		}
		if _, err := protodelim.MarshalTo(z, page); err != nil {
			return 0, err
		}
		if !page.More {
			return ids.Txid(page.Txid), z.Close()
		}
	}
}

func readBackup(r io.Reader, cluster ids.Cluster) (next func() (*wire.ImagePage, error), err error) {
	damaged := func(err error) error {
		return errs.Corrupt.Errorf("the file is not a whole metadata backup (%w): use another", err)
	}
	z, err := gzip.NewReader(r)
	if err != nil {
		return nil, damaged(err)
	}
	in := bufio.NewReader(z)
	var version int
	var owner ids.Cluster
	line, _ := in.ReadSlice('\n') // a failure shows in the line
	switch _, err := fmt.Sscanf(string(line), backupHeader, &version, &owner); {
	case err != nil:
		return nil, damaged(err)
	case version > backupVersion:
		return nil, errs.TooNew.Errorf("the backup has format %d and this steadfs reads up to %d: upgrade it", version, backupVersion)
	case owner != cluster:
		return nil, errs.WrongCluster.Errorf("the backup is of cluster %q, not %q: use that cluster's config file", owner, cluster)
	}
	return func() (*wire.ImagePage, error) {
		page := new(wire.ImagePage)
		err := protodelim.UnmarshalOptions{MaxSize: rpc.MaxMessage}.UnmarshalFrom(in, page)
		if err == nil && !page.More {
			_, err = io.Copy(io.Discard, in) // reaches the checksum
		}
		if err != nil {
			return nil, damaged(err)
		}
		return page, nil
	}, nil
}

// Restore loads a backup into a stopped NameNode that has no state, and returns
// the backup's txid. The NameNode will start in safe mode, on a blank journal.
func Restore(env daemon.Env, r io.Reader, options ...Option) (txid ids.Txid, err error) {
	next, err := readBackup(r, env.Config.Cluster)
	if err != nil {
		return 0, err
	}
	n, closeAll, err := open(env, options...)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, closeAll()) }()
	if n.store.Applied() > 0 {
		return 0, errs.Exists.Errorf("%s already holds a namespace: move it away first", n.self.Dir)
	}
	now := time.Now()
	// No journal or NameNode of the old history must pass for this one's continuation.
	err = n.store.Replace(func() (*wire.ImagePage, error) {
		page, err := next()
		if err == nil {
			txid, page.Txid = ids.Txid(page.Txid), state.Leap(page.Txid, now)
		}
		return page, err
	}, func(txn *store.Txn) {
		tx := state.Begin(txn, txn.Txid(), now, env.Config.Storage.Layout.Layout)
		tx.MarkRestored()
		tx.Flush()
	})
	return txid, err
}
