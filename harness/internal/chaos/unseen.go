package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/pace"
)

// unseen has two mounts that cannot see their callers race to append to a file, among the cluster's faults.
type unseen struct {
	t        *rig.T
	dirs     [2]string
	unmounts [2]func()
	rounds   int
}

// startUnseen returns nil, which does nothing, if this machine cannot make such mounts.
func startUnseen(t *rig.T, c *rig.Cluster) *unseen {
	u := &unseen{t: t}
	if lack := errors.Join(rig.Root.Lacking(), rig.Program("unshare").Lacking()); lack != nil {
		t.LeaveOut("callers that a mount cannot see", lack)
		return nil
	}
	for i := range u.dirs {
		u.dirs[i], u.unmounts[i] = c.AddUnseeingMount(fmt.Sprint("unseeing", i))
	}
	return u
}

func (u *unseen) run(ctx context.Context) {
	if u == nil {
		return
	}
	for dice := u.t.Dice(94); pace.Sleep(ctx, between(dice, time.Second/2, 2*time.Second)); {
		u.round()
	}
}

func (u *unseen) round() {
	const records = 5
	u.rounds++
	name := fmt.Sprint("unseen-", u.rounds)
	// Each writer has a way of its own through the kernel, or a flag in place of the call's.
	modes := []int{os.O_WRONLY, os.O_RDWR, os.O_RDWR | unix.O_DIRECT, os.O_WRONLY | os.O_APPEND}
	var acknowledged [2][]string
	var waits []func()
	for i, dir := range u.dirs {
		waits = append(waits, u.t.Go(func() {
			defer u.blockSignals()()
			f, err := os.OpenFile(filepath.Join(dir, name), os.O_CREATE|modes[(u.rounds+i*(u.rounds/len(modes)))%len(modes)], 0o600)
			for n := 0; err == nil && n < records; n++ {
				record := fmt.Sprintf("%d %d\n", i, n)
				if err = errors.Join(appendOnce(f, record), f.Sync()); err == nil {
					acknowledged[i] = append(acknowledged[i], record)
				}
			}
			u.t.Check("unseen-appends", errors.Join(err, f.Close()))
		}))
	}
	for _, wait := range waits {
		wait()
	}
	defer u.blockSignals()()
	path := filepath.Join(u.dirs[u.rounds%2], name)
	content, err := os.ReadFile(path)
	got, want := slices.Sorted(strings.Lines(string(content))), slices.Concat(acknowledged[:]...)
	u.t.Expect("unseen-appends", slices.Equal(got, want), "%s holds %q, not %q: %v", name, got, want, err)
	u.t.Check("unseen-appends", os.Remove(path))
}

// blockSignals spares the goroutine's calls, which such a mount would end in a long outage after any signal.
func (u *unseen) blockSignals() (undo func()) {
	var all, before unix.Sigset_t
	all.Val[0] = ^all.Val[0]
	runtime.LockOSThread()
	u.t.Must(unix.PthreadSigmask(unix.SIG_BLOCK, &all, &before))
	return func() {
		u.t.Must(unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil))
		runtime.UnlockOSThread()
	}
}

func appendOnce(f *os.File, record string) error {
	for {
		if _, err := unix.Pwritev2(int(f.Fd()), [][]byte{[]byte(record)}, 0, unix.RWF_APPEND); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (u *unseen) finish() {
	if u == nil {
		return
	}
	u.round()
	for _, unmount := range u.unmounts {
		unmount()
	}
}
