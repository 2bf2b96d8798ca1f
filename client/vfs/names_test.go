package vfs

import (
	"errors"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

func TestCreateThatAnotherWriterOvertakesLosesNoWrites(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cluster, err := clustertest.Start()
	must(err)
	defer func() { must(cluster.Stop()) }()
	ctx := t.Context()
	c, err := Connect(ctx, cluster.Env(""), Options{})
	must(err)
	defer func() { must(c.Close()) }()
	s, err := c.sessions.Current(ctx)
	must(err)
	write := func(h *Handle, text string) {
		t.Helper()
		_, err := h.Append(ctx, []byte(text))
		must(errors.Join(err, h.Sync(ctx)))
	}
	for _, stillOpen := range []bool{true, false} {
		request := Node{Mode: modeRegular | 0o644}.request(ids.Root, strconv.FormatBool(stillOpen))
		request.Lease = true
		changed, vouched, err := send(ctx, c, s, wire.Create, request, c.creating(request))
		must(err)
		other, err := c.Open(ctx, Inode(changed.Attr.Inode), OpenOptions{Write: true})
		must(err)
		if write(other, "first "); !stillOpen {
			other.Release()
		}
		creator := c.openCreated(ctx, vouched, request, changed)
		write(creator, "second")
		got := make([]byte, 20)
		n, err := creator.Read(ctx, got, 0)
		must(err)
		if diff := cmp.Diff("first second", string(got[:n])); diff != "" {
			t.Error(diff)
		}
		if creator.Release(); stillOpen {
			other.Release()
		}
	}
}
