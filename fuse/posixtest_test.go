package fuse_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
)

var leftOut = map[string]string{
	"FcntlFlockLocksFile": "it wants a process to conflict with its own lock, and fails on ext4 too",
}

func TestGoFusePosixSuite(t *testing.T) {
	need(t, noFUSE)
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		t.Run(name, func(t *testing.T) {
			if why, ok := leftOut[name]; ok {
				t.Skip(why)
			}
			t.Cleanup(func() {
				if t.Skipped() {
					t.Error("the suite skips what a filesystem lacks, and this one should lack nothing")
				}
			})
			posixtest.All[name](t, newDir(t).a)
		})
	}
	t.Logf("%d tests, of which %d are skipped", len(posixtest.All), len(leftOut))
}
