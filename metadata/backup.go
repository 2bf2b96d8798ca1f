package metadata

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A backup is a gzip stream, whose checksum covers it all: this line, then
// wire.ImagePages, each after its length as a varint.
const (
	backupHeader  = "steadfs metadata backup %d of %q\n"
	backupVersion = 1
)

// Saved describes a backup that has been written.
type Saved struct {
	Txid ids.Txid
	// Hold keeps the backup's blocks until Until. It is zero if none was asked for.
	Hold  ids.Hold
	Until time.Time
}

// Backup writes the active NameNode's state to w, and holds its blocks for a time,
// unless that is zero. label tells operators what the hold is for. finish makes what
// was written durable; if anything fails, the hold is dropped.
func Backup(ctx context.Context, env daemon.Env, w io.Writer, finish func() error, label string, keep time.Duration) (saved Saved, err error) {
	nameNodes := nameservice.Connect(env.Config, env.Network)
	defer nameNodes.Close()
	next := pagesOf(ctx, nameNodes)
	if keep > 0 {
		hold, failure := callSoon(ctx, nameNodes, wire.TakeHold, &wire.TakeHoldRequest{Label: []byte(label), Seconds: int64(math.Ceil(keep.Seconds())), Nonce: rand.Uint64()})
		if failure != nil {
			return Saved{}, fmt.Errorf("cannot hold the backup's blocks: %w", explainHold(failure))
		}
		saved.Hold, saved.Until = ids.Hold(hold.Id), hold.Until.Value()
		defer func() {
			if err != nil {
				_, _ = callSoon(context.WithoutCancel(ctx), nameNodes, wire.DropHold, &wire.HoldRequest{Id: hold.Id}) // it expires otherwise
			}
		}()
		next = settling(ctx, nameNodes, hold, next)
	}
	if saved.Txid, err = writeBackup(w, env.Config.Cluster, next); err == nil {
		err = finish()
	}
	return saved, err
}

// settling fixes a hold once the first page has fixed the image, so that it covers
// every block that the image names.
func settling(ctx context.Context, nameNodes rpc.Caller, hold *wire.Hold, next func() (*wire.ImagePage, error)) func() (*wire.ImagePage, error) {
	return func() (*wire.ImagePage, error) {
		page, err := next()
		if err != nil || hold.Settled {
			return page, err
		}
		if page.Txid < hold.Id {
			return nil, errs.Stale.Errorf("the active NameNode changed as the backup began: try again")
		}
		hold, err = callSoon(ctx, nameNodes, wire.SettleHold, &wire.HoldRequest{Id: hold.Id})
		return page, err
	}
}

func callSoon[Request, Reply any](ctx context.Context, to rpc.Caller, m wire.Op[Request, Reply], r *Request) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, imageIdle)
	defer cancel()
	return m.Call(ctx, to, r)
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

func explainHold(err error) error {
	if errors.Is(err, errs.Unsupported) {
		return fmt.Errorf("%w. Holds need every NameNode upgraded; until then --hold 0 makes a backup without one", err)
	}
	return err
}
