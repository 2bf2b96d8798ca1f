package fuse_test

import (
	"fmt"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestNamesThatASweepRenewsAreStillRecalled(t *testing.T) {
	const files = 500
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dir := newDir(t)
	name := func(i int) views { return dir.join(fmt.Sprint(i)) }
	for i := range files {
		must(t, unix.Mknod(name(i).a, unix.S_IFREG|0o644, 0))
	}
	opens, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must(t, err)
	defer func() { must(t, unix.Close(opens)) }()
	must(t, second(unix.InotifyAddWatch(opens, dir.b, unix.IN_CLOSE_NOWRITE)))

	removed, listed := 0, false
	for ; !listed && removed < files-2; removed++ {
		must(t, unix.Unlink(name(removed).b))
		listed = second(unix.Read(opens, make([]byte, 4096))) == nil
	}
	equal(t, listed, os.Getenv(writeBehindVariable) == "")
	gone, replaced := name(files-1), name(files-2)
	must(t, os.Rename(gone.a, replaced.a))
	fails(t, second(os.Lstat(gone.b)), unix.ENOENT)
	equal(t, lstat(t, replaced.b).Ino, lstat(t, replaced.a).Ino)
	left, err := os.ReadDir(dir.b)
	must(t, err)
	equal(t, len(left), files-removed-1)
}
