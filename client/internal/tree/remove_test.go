package tree

import (
	"errors"
	"testing"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestClearSparesADirectoryThatWasMovedOut(t *testing.T) {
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
	client, err := vfs.Connect(ctx, cluster.Env(""), vfs.Options{})
	must(err)
	defer func() { must(client.Close()) }()
	tree := Tree{Client: client}
	must(errors.Join(tree.MkdirAll(ctx, "/top/a/first", 0o755, 0o755), tree.MkdirAll(ctx, "/top/z/precious", 0o755, 0o755)))
	top, err := tree.Stat(ctx, "/top")
	must(err)
	must(tree.clear(ctx, top, func(_, _ vfs.Attr, name string) error {
		switch name {
		case "first":
			return tree.Rename(ctx, "/top/z", "/kept", false)
		case "precious":
			return errors.New("it is removing /kept/precious")
		}
		return nil
	}))
}
