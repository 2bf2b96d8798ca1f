package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "filled-by-another-program",
		Story: "Another program fills the 1 GiB disk of `steadfs up`. Removing a big file gives its space back, and so does a small one after a restart.",
		Needs: []rig.Need{rig.Root},
		Limit: 5 * time.Minute,
		Run:   filledByAnotherProgram,
	}, rig.Scenario{
		Name:  "filled-by-small-files",
		Story: "Files of 8,000 bytes fill the 400 MiB disk of `steadfs up`. Removing a big file gives its space back, and all of them can be removed.",
		Needs: []rig.Need{rig.Root},
		Limit: 5 * time.Minute,
		Run:   filledBySmallFiles,
	}, rig.Scenario{
		Name:  "shorten-on-full-disks",
		Story: "No DataNode has a free byte. A few small files are removed from a long block, and their space returns through a power cut, under a reader.",
		Needs: []rig.Need{rig.Root},
		Run:   shortenOnFullDisks,
	}, rig.Scenario{
		Name:  "staged-by-a-dead-client",
		Story: "A mount is killed in a run of small syncs; what it had staged in the NameNodes moves to blocks, after a failover too.",
		Run:   stagedByADeadClient,
	})
}

// compactorPatience covers a block's seal and two rounds on the default timers.
const compactorPatience = 90 * time.Second

// smallDisk is a cluster as `steadfs up` makes it, all on one tmpfs.
type smallDisk struct {
	*rig.Local
	t     *rig.T
	files map[string]collected
}

// upOnTmpfs starts such a cluster, and writes four files of 5 MiB and one of 100 MiB.
func upOnTmpfs(t *rig.T, size string) *smallDisk {
	d := &smallDisk{Local: t.Local(), t: t, files: map[string]collected{}}
	t.Run("mount", "-t", "tmpfs", "-o", "mode=700,size="+size, "tmpfs", d.Dir).OK()
	d.Up().OK()
	d.Steadfs("volume", "set", "/", "--undo", "0").OK() // or a slow run would keep what it removes
	for i := range 4 {
		t.Must(d.write(fmt.Sprint("medium-", i), 5<<20))
	}
	t.Must(d.write("big", 100<<20))
	return d
}

func (d *smallDisk) write(name string, size int64) error {
	f := collected{rig.Pattern(len(d.files)), size}
	err := f.pattern.WriteFile(filepath.Join(d.Mount, name), size)
	if err == nil {
		d.files[name] = f
	}
	return err
}

func (d *smallDisk) remove(name string) {
	d.t.Check("remove", os.Remove(filepath.Join(d.Mount, name)))
	d.files[name] = collected{size: -1}
}

// crowd has another program take all that is free.
func (d *smallDisk) crowd() {
	d.t.Fault("fill", "the disk")()
	d.t.Shell(`cat /dev/zero >>"$1/other"`, d.Dir)
}

func (d *smallDisk) stored() (total int64) {
	cfg, err := config.Load(d.ConfigPath())
	d.t.Must(err)
	for _, n := range cfg.DataNodes {
		_, size := diskfault.Files(n.Dirs[0])
		total += size
	}
	return total
}

// awaitStored waits until the shards take no more than live bytes do in RS-3-2,
// and a little for small writes, which have three copies.
func (d *smallDisk) awaitStored(live int64) {
	d.t.Check("space", d.t.Eventually(compactorPatience, func() error {
		if stored, most := d.stored(), live*5/3+3<<20; stored > most || stored < live {
			return fmt.Errorf("the DataNodes hold %d bytes, and %d would do", stored, most)
		}
		return nil
	}))
	d.t.Step("the shards take %d MiB", d.stored()>>20)
}

func (d *smallDisk) awaitRoom(name string, size int64) {
	d.t.Check("writes-resume", d.t.Eventually(rig.Patience, func() error {
		if free := freeSpace(d.t, d.Mount); free < size {
			return fmt.Errorf("df offers %d bytes", free)
		}
		return d.write(name, size)
	}))
}

// expectUsed checks that df counts about so many bytes as used.
func (d *smallDisk) expectUsed(want int64) {
	d.t.Check("df", d.t.Eventually(rig.Patience, func() error {
		var s unix.Statfs_t
		d.t.Must(unix.Statfs(d.Mount, &s))
		if used := int64(s.Blocks-s.Bfree) * s.Bsize; used < want || used > want+4<<20 {
			return fmt.Errorf("df counts %d bytes as used, and the files have %d", used, want)
		}
		return nil
	}))
}

func (d *smallDisk) restart() {
	d.Down().OK()
	d.Up().OK()
}

// finish reads every file after a restart, and so past any cache.
func (d *smallDisk) finish() {
	d.restart()
	for name, f := range d.files {
		if f.size >= 0 {
			d.t.Check("right-bytes", f.pattern.VerifyFile(filepath.Join(d.Mount, name), f.size))
		}
	}
	d.t.Check("fsck", d.Steadfs("fsck", "--verify").Err())
	d.Down().OK()
}

func filledByAnotherProgram(t *rig.T) {
	d := upOnTmpfs(t, "1g")
	d.crowd()
	d.expectUsed(120 << 20)
	err := d.write("refused", 1<<20)
	t.Expect("enospc", errors.Is(err, unix.ENOSPC), "a write to the full disk gave %v", err)
	d.remove("big")
	d.awaitStored(20 << 20)
	d.expectUsed(20 << 20)
	d.awaitRoom("after", 5<<20)

	t.Step("a file at the start of a block goes, and the cluster restarts on a full disk")
	d.crowd()
	d.remove("medium-0")
	d.restart()
	d.awaitStored(20 << 20)
	d.finish()
}

func filledBySmallFiles(t *rig.T) {
	d := upOnTmpfs(t, "400m")
	count := 0
	for ; ; count++ {
		err := d.write(fmt.Sprint("small-", count), 8000)
		if errors.Is(err, unix.ENOSPC) {
			break
		}
		t.Must(err)
	}
	t.Step("%d small files fit", count)
	d.remove("big")
	d.awaitStored(20 << 20)
	d.awaitRoom("after", 5<<20)
	for i := range count - 10 {
		d.remove(fmt.Sprint("small-", i))
	}
	d.finish()
}

func shortenOnFullDisks(t *rig.T) {
	const count, size, removed = 60, 2 * defaultStripe, 3
	c := t.Cluster(rig.Options{Quick: true, Disks: true, DiskSize: 256 << 20})
	files := newCollection(t, c)
	for i := range count {
		files.write(fmt.Sprint("file-", i), size)
	}
	files.seal()
	awaitRest(t, c)
	for _, n := range c.DataNodes() {
		n.FillDisk()
	}
	before, reader := c.Stored(), c.AddMount()
	for i := range removed {
		files.remove(fmt.Sprint("file-", 1+2*i))
	}
	shortened := func() bool { return len(shardsOn(c.DataNodes()[0], "*-g[4-9]-*")) > 0 }
	t.Await("the block to be shortened twice", shortened)
	c.PowerCut(c.DataNodes()...)
	for _, n := range c.DataNodes() {
		n.Start() // their disks stay full
	}
	t.Check("space", t.Eventually(compactorPatience, func() error {
		files.verifyThrough(reader)
		if freed := before - c.Stored(); freed < removed*size*5/3 && !t.Failed() {
			return fmt.Errorf("%d bytes were freed by removing %d", freed, removed*size)
		}
		return nil
	}))
	files.verify()
	c.CheckSound()
}

// stagedBytes counts the bytes of a file in the root that lie staged in the NameNodes.
func stagedBytes(t *rig.T, c *rig.Cluster, name string) (staged int64) {
	attr, err := wire.Lookup.Call(t.Soon(), c.Service, &wire.LookupRequest{Parent: 1, Name: []byte(name)})
	t.Must(err)
	for offset := int64(0); offset < attr.Size; {
		page, err := wire.GetExtents.Call(t.Soon(), c.Service, &wire.ExtentsRequest{Inode: attr.Inode, Offset: offset})
		t.Must(err)
		for _, e := range page.Extents {
			if e.Staged() {
				staged += e.Length
			}
		}
		offset = page.Until
	}
	return staged
}

func stagedByADeadClient(t *rig.T) {
	const page = 12_000
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) { cfg.Storage.CompactEvery.Duration = 500 * time.Millisecond }})
	for i, name := range []string{"same-active", "next-active"} {
		mount, pattern, size := c.AddMount(), rig.Pattern(i), int64(0)
		f := holdOpen(t, mount.Path(name), nil, false)
		// The mount moves staged bytes itself once a second, so it is frozen before they are counted.
		for staged := int64(0); staged == 0; staged = stagedBytes(t, c, name) {
			mount.Thaw()
			for range 20 {
				_, err := f.Write(pattern.Bytes(size, page))
				t.Must(errors.Join(err, f.Sync()))
				size += page
			}
			mount.Freeze()
		}
		mount.Kill()
		_ = f.Close() // its mount is dead
		if name == "next-active" {
			old := c.Active()
			old.Kill()
			c.AwaitFailover(old)
			old.Start()
		}
		t.Check("unstaged", t.Eventually(rig.Patience, func() error {
			if staged := stagedBytes(t, c, name); staged > 0 {
				return fmt.Errorf("%s still has %d bytes staged", name, staged)
			}
			return nil
		}))
		t.Check("right-bytes", pattern.VerifyFile(c.Mount.Path(name), size))
	}
	c.CheckSound()
}
