package witness

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheFileFollowsTheCommitsEvenIfItIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, w := memdisk.New(), New()
		var keeping sync.WaitGroup
		defer keeping.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		keeping.Go(func() { w.Keep(ctx, fs, "/") })
		expect := func(wait time.Duration) {
			t.Helper()
			time.Sleep(wait)
			synctest.Wait()
			loaded := New()
			if loaded.Load(fs, "/"); loaded.Committed() != w.Committed() {
				t.Errorf("after %v the file has %+v, want %+v", wait, loaded.Committed(), w.Committed())
			}
		}
		for txid := range uint64(3) {
			w.SawCommitted(protocol.At(txid+1, 1))
			expect(writeEvery)
		}
		if err := fs.Remove("/" + FileName); err != nil {
			t.Fatal(err)
		}
		expect(syncEvery)
	})
}
