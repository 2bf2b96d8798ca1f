package scenario

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

func init() {
	register(rig.Scenario{
		Name:  "syncfs-commits",
		Story: "What was done before syncfs or umount returned outlives the machine, with write-behind or --subdir too. syncfs reports a loss.",
		Lacks: mountpoint.CheckSync, CI: true, Run: func(t *rig.T) { barrierCommits(t, syncFS) },
	}, rig.Scenario{
		Name:  "sync-commits",
		Story: "The same holds for sync, which waits for every filesystem of the machine.",
		Lacks: mountpoint.CheckSync, Run: func(t *rig.T) { barrierCommits(t, func(string) error { return t.Run("sync").Err() }) },
	}, rig.Scenario{
		Name:  "container-dies-with-its-mount",
		Story: "Every process of a container that has mounted is killed at once. All end, though the unmount finds no server.",
		Lacks: mountpoint.CheckSync, Run: containerDies,
	})
}

func syncFS(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(f.Fd())), f.Close())
}

func barrierCommits(t *rig.T, barrier func(dir string) error) {
	const size = 1 << 20
	c := t.Cluster(rig.Options{Configure: shortSoftLimit})
	t.Must(os.MkdirAll(c.Mount.Path("a/b"), 0o755))
	for name, flags := range map[string][]string{"plain": nil, "behind": {"--write-behind"}, "a/b/below": {"--subdir", "/a/b"}} {
		m := c.AddMount(flags...)
		dir := prepareDir(t, m, filepath.Base(name))
		mapped, err := os.Create(dir + "/mapped")
		t.Must(err)
		t.Must(mapped.Truncate(size))
		mapping, err := unix.Mmap(int(mapped.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		t.Must(err)
		copy(mapping, rig.Pattern(2).Bytes(0, size))
		open := leaveOpen(t, dir+"/open", func() {})
		t.Must(rig.Pattern(3).WriteFile(dir+"/closed", size))
		t.Must(barrier(m.Dir))
		m.Kill()
		_, _, _ = unix.Munmap(mapping), mapped.Close(), open.Close() // their mount has gone
		t.Check("durability", errors.Join(rig.Pattern(1).VerifyFile(c.Mount.Path(name, "open"), 1000),
			rig.Pattern(2).VerifyFile(c.Mount.Path(name, "mapped"), size), rig.Pattern(3).VerifyFile(c.Mount.Path(name, "closed"), size)))
	}

	m := c.AddMount("--write-behind")
	m.MayExit()
	t.Must(rig.Pattern(4).WriteFile(prepareDir(t, m, "unmounted")+"/closed", 8*size))
	t.Must(mountpoint.Detach(m.Dir))
	m.Kill()
	t.Check("durability", rig.Pattern(4).VerifyFile(c.Mount.Path("unmounted", "closed"), 8*size))

	// The write cannot be stored before its lease is taken.
	lost := leaveOpen(t, c.Mount.Path("lost"), func() {})
	t.Must(lost.Sync())
	for _, n := range c.DataNodes() {
		n.Freeze()
	}
	_, err := lost.Write(make([]byte, size))
	t.Must(err)
	c.Steadfs("recoverLease", "-path", "/lost").OK()
	c.Heal()
	_ = barrier(t.Dir)                                                                        // sync must leave the loss for syncfs to report
	t.Must(unix.Mount("", c.Mount.Dir, "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, "")) // so must a remount
	err = syncFS(c.Mount.Dir)
	t.Expect("loss-is-reported", errors.Is(err, syscall.EIO), "syncfs gave %v", err)
	t.Expect("loss-is-reported", lost.Close() != nil, "close gave no error")
	t.Check("recovers", syncFS(c.Mount.Dir))
}

func containerDies(t *rig.T) {
	c := t.Cluster(rig.Options{})
	for range 5 {
		// The cluster's run directory is hidden, as its records hold pids from outside.
		t.Check("all-end", t.Run("unshare", "--pid", "--mount-proc", "--fork", "sh", "-ec", `mount -t tmpfs none "$(dirname "$2")/run"
			"$1" mount "$3" --config "$2" --detach; echo word >"$3/file"`, "sh", t.Binary, c.ConfigPath(), t.NewDir("mount")).Err())
	}
}
