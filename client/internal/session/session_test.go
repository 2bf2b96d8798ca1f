package session

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// nameNode takes as many seconds over a Remove as its parent's number.
type nameNode struct{ opened, expired atomic.Uint64 }

func (n *nameNode) Call(ctx context.Context, _ string, request, reply proto.Message) error {
	switch r := request.(type) {
	case *wire.SessionInfo:
		reply.(*wire.OpenSessionReply).Session = n.opened.Add(1)
	case *wire.RenewRequest:
		<-ctx.Done()
		return ctx.Err()
	case *wire.RemoveRequest:
		if r.Call.Session == n.expired.Load() {
			return errs.Expired
		}
		time.Sleep(time.Duration(r.Parent) * time.Second)
	}
	return nil
}

func TestFloorWaitsForTheOldestCallAndExpiryOpensANewSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, server := t.Context(), new(nameNode)
		k, err := Open(ctx, server, Options{Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		var calls [][3]uint64
		call := func() *Session {
			s, err := k.Current(ctx)
			if err != nil {
				t.Fatal(err)
			}
			r := new(wire.RemoveRequest)
			if _, err := wire.Remove.Call(ctx, s, r); errors.Is(err, errs.Expired) != (r.Call.Session == server.expired.Load()) {
				t.Errorf("%v gave %v", r.Call, err)
			}
			calls = append(calls, [3]uint64{r.Call.Session, r.Call.Sequence, r.Call.Floor})
			return s
		}
		first := call()
		go func() { _, _ = wire.Remove.Call(ctx, first, &wire.RemoveRequest{Parent: 1}) }()
		synctest.Wait()
		call()
		time.Sleep(2 * time.Second)
		call()
		server.expired.Store(1)
		call()
		call()
		if diff := cmp.Diff([][3]uint64{{1, 1, 1}, {1, 3, 2}, {1, 4, 4}, {1, 5, 5}, {2, 1, 1}}, calls); diff != "" {
			t.Errorf("session, sequence and floor (-want +got):\n%s", diff)
		}
		if err := k.Close(ctx); err != nil {
			t.Error(err)
		}
	})
}
