package scenario

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "compaction",
		Story: "Space returns from deletes and overwrites, small files are erasure-coded, clones stay shared, no time changes, and then the compactor rests.",
		Run:   compaction,
	}, rig.Scenario{
		Name:  "random-overwrites",
		Story: "On the default timers, a file overwritten at random 100,000 times shrinks back to a few long extents.",
		Limit: 5 * time.Minute,
		Run:   randomOverwrites,
	}, rig.Scenario{
		Name:  "compact-full-cluster",
		Story: "Files that share blocks fill the cluster; deleting every other one makes room again.",
		Run:   compactFullCluster,
	}, rig.Scenario{
		Name:  "compact-under-fire",
		Story: "A file is overwritten and read while the compactor copies it and NameNodes are killed; every read is right.",
		Run:   compactUnderFire,
	}, rig.Scenario{
		Name:  "layout-policies",
		Story: "Directories get each layout, their subdirectories inherit it, and files that exist convert.",
		Run:   layoutPolicies,
	})
}

// awaitStored waits until the disks hold no more than live bytes take in RS-3-2,
// with the given share of waste.
func awaitStored(t *rig.T, c *rig.Cluster, within time.Duration, live int64, waste float64) {
	most := int64(float64(live) * 5 / 3 * (1 + waste))
	t.Check("space", t.Eventually(within, func() error {
		if stored := c.Stored(); stored > most {
			return fmt.Errorf("the DataNodes hold %d bytes, and %d would do", stored, most)
		}
		return nil
	}))
}

// expectCompactorRests waits for several rounds in which nothing is journaled.
func expectCompactorRests(t *rig.T, c *rig.Cluster) {
	active := c.Active()
	t.Check("converges", t.Eventually(rig.Patience, func() error {
		before := c.Status(active).Txid
		t.Sleep(3 * c.Config.Storage.CompactEvery.Duration)
		if now := c.Status(active).Txid; now != before {
			return fmt.Errorf("an idle cluster went from txid %d to %d", before, now)
		}
		return nil
	}))
}

// cloneFile copies with copy_file_range, which shares extents.
func cloneFile(t *rig.T, from, to string) {
	source, err := os.Open(from)
	t.Must(err)
	target, err := os.Create(to)
	t.Must(err)
	_, err = io.Copy(target, source)
	t.Must(errors.Join(err, source.Close(), target.Close()))
}

func compaction(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) { cfg.Storage.CompactEvery.Duration = 500 * time.Millisecond }})
	files := newCollection(t, c)
	const small, big = 30_000, 6 << 20
	for i := range 100 {
		files.write(fmt.Sprint("small-", i), small)
	}
	for _, name := range []string{"deleted", "rewritten", "original", "also-deleted"} {
		files.write(name, big)
	}
	cloneFile(t, c.Mount.Path("original"), c.Mount.Path("clone"))
	files.files["clone"] = files.files["original"]
	files.write("rewritten", big)
	files.remove("deleted")
	files.remove("also-deleted")
	before, err := os.Stat(c.Mount.Path("small-0"))
	t.Must(err)

	awaitStored(t, c, rig.Patience, 100*small+2*big, 0.1)
	awaitLayout(t, c, "/", "RS-3-2")
	expectCompactorRests(t, c)
	original, clone := slices.Sorted(maps.Keys(blocksBelow(c, "/original"))), slices.Sorted(maps.Keys(blocksBelow(c, "/clone")))
	t.Expect("shared", slices.Equal(original, clone), "the original has blocks %v and its clone %v", original, clone)
	mount := c.AddMount()
	after, err := os.Stat(mount.Path("small-0"))
	t.Must(err)
	was, is := before.Sys().(*syscall.Stat_t), after.Sys().(*syscall.Stat_t)
	t.Expect("times", was.Mtim == is.Mtim && was.Ctim == is.Ctim, "the times went from %+v to %+v", was, is)
	files.verifyThrough(mount)
	c.CheckSound()
}

// scribble overwrites random pages of a file and of its model.
func scribble(t *rig.T, f *os.File, model []byte, stream uint64, writes int) {
	dice := t.Dice(stream)
	for i := range writes {
		at, page := dice.Int64N(int64(len(model))/4096)*4096, rig.Pattern(stream<<32+uint64(i)).Bytes(0, 4096)
		copy(model[at:], page)
		_, err := f.WriteAt(page, at)
		if t.Must(err); i%500 == 499 {
			t.Must(f.Sync())
		}
	}
}

func randomOverwrites(t *rig.T) {
	const size = 128 << 20
	c := t.Cluster(rig.Options{})
	model := rig.Pattern(t.Seed).Bytes(0, size)
	read := func(when string) {
		file, err := os.Open(c.AddMount().Path("file"))
		t.Must(err)
		began := time.Now()
		_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{file}, make([]byte, 1<<20))
		t.Measure("read "+when, size/float64(1<<20)/time.Since(began).Seconds(), "MiB/s")
		t.Must(errors.Join(err, file.Close()))
		expectContent(t, file.Name(), model)
	}
	f := holdOpen(t, c.Mount.Path("file"), model, true)
	read("when new")
	scribble(t, f, model, 1, 100_000)
	t.Must(f.Close())
	closed := time.Now()
	read("just after the overwrites")
	attr, err := wire.Lookup.Call(t.Soon(), c.Service, &wire.LookupRequest{Parent: 1, Name: []byte("file")})
	t.Must(err)
	t.Check("defragmented", t.Eventually(2*time.Minute, func() error {
		page, err := wire.GetExtents.Call(t.Soon(), c.Service, &wire.ExtentsRequest{Inode: attr.Inode})
		if count := len(page.GetExtents()); count > size>>20 {
			return fmt.Errorf("the file still has %d extents or more", count)
		}
		return err
	}))
	awaitStored(t, c, time.Minute, size, 0.1)
	t.Measure("from close to compacted", time.Since(closed).Seconds(), "s")
	read("after compaction")
	c.CheckSound()
}

func compactFullCluster(t *rig.T) {
	const size = 8 * defaultStripe
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) {
		for i := range cfg.DataNodes {
			cfg.DataNodes[i].Capacity = 24 << 20
		}
	}})
	files := newCollection(t, c)
	for full := false; !full; {
		name, f := fmt.Sprint("file-", len(files.files)), collected{rig.Pattern(len(files.files)), size}
		err := f.pattern.WriteFile(c.Mount.Path(name), size)
		if full = errors.Is(err, syscall.ENOSPC); !full {
			t.Must(err)
			files.files[name] = f
		}
	}
	count := len(files.files)
	t.Step("%d files fit", count)
	for i := 0; i < count; i += 2 {
		files.remove(fmt.Sprint("file-", i))
	}
	awaitStored(t, c, rig.Patience, int64(count/2*size), 0.1)
	t.Await("room for writes", func() bool { return c.Report().WriteLayout.Value().Data == 3 })
	files.write("more", int64(count/4*size))
	files.verify()
	c.CheckSound()
}

func compactUnderFire(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) { cfg.Storage.CompactEvery.Duration = 100 * time.Millisecond }})
	model, reader := rig.Pattern(t.Seed).Bytes(0, 8<<20), c.AddMount()
	f := holdOpen(t, c.Mount.Path("file"), model, true)
	for round := range 12 {
		scribble(t, f, model, uint64(round), 500)
		c.Steadfs("ec", "-setPolicy", "-path", "/file", "-policy", []string{"replication", "RS-3-2"}[round%2]).OK()
		t.Sleep(time.Duration(t.Dice(uint64(round)).IntN(300)) * time.Millisecond)
		if round%4 == 3 {
			old := c.Active()
			old.Kill()
			c.AwaitFailover(old)
			c.Heal()
		}
		expectContent(t, reader.Path("file"), model)
	}
	t.Must(f.Close())
	awaitStored(t, c, rig.Patience, int64(len(model)), 0.4)
	expectContent(t, c.AddMount().Path("file"), model)
	c.CheckSound()
}

func layoutPolicies(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, DataNodes: 14})
	files := newCollection(t, c)
	expectOutput(t, c.Steadfs("ec", "-listPolicies"), 0, "RS-3-2", "RS-6-3", "RS-10-4", "RS-2-1", "replication")
	layouts := map[string]string{"RS-6-3": "RS-6-3", "RS-10-4": "RS-10-4", "RS-2-1": "RS-2-1", "replication": "replicated-3"}
	for policy := range layouts {
		t.Must(os.MkdirAll(c.Mount.Path(policy, "sub"), 0o755))
		files.write(policy+"/sub/old", 2<<20)
		expectOutput(t, c.Steadfs("ec", "-getPolicy", "-path", "/"+policy), 0, "is unspecified")
		expectOutput(t, c.Steadfs("ec", "-setPolicy", "-path", c.Mount.Path(policy), "-policy", policy), 0, "Set "+policy+" erasure coding policy on /"+policy)
		files.write(policy+"/sub/new", 2<<20)
	}
	for policy, layout := range layouts {
		awaitLayout(t, c, "/"+policy, layout)
		expectOutput(t, c.Steadfs("ec", "-getPolicy", "-path", "/"+policy+"/sub/old"), 0, policy+"\n")
	}
	expectOutput(t, c.Steadfs("ec", "-setPolicy", "-path", "/", "-policy", "RS-9-9"), 1, "use one of RS-3-2")
	expectOutput(t, c.Steadfs("ec", "-setPolicy", "-path", "/absent", "-replicate"), 1, "does not exist")
	for _, policy := range []string{"RS-2-1", "replication"} {
		expectOutput(t, c.Steadfs("ec", "-unsetPolicy", "-path", "/"+policy), 0, "Unset erasure coding policy from /"+policy)
		awaitLayout(t, c, "/"+policy, "RS-3-2")
	}
	expectCompactorRests(t, c)
	c.CheckSound()
	c.KillAll(c.DataNodes()[:2]...)
	files.verify()
}
