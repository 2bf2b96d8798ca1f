// Package zktest gives a test a ZooKeeper of its own, stopped when it ends.
//
// Where ZooKeeper is not installed the test is skipped, or fails if CI=true.
package zktest

import (
	"context"
	"os"
	"testing"

	"github.com/steadfs/steadfs/internal/testkit/zkserver"
)

// Start runs one server.
func Start(t testing.TB) *zkserver.Ensemble {
	t.Helper()
	return start(t, zkserver.Start)
}

// StartEnsemble runs three voting servers and an observer.
func StartEnsemble(t testing.TB) *zkserver.Ensemble {
	t.Helper()
	return start(t, zkserver.StartEnsemble)
}

func start(t testing.TB, run func(context.Context, string) (*zkserver.Ensemble, error)) *zkserver.Ensemble {
	t.Helper()
	if err := zkserver.Installed(); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	e, err := run(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Stop)
	return e
}
