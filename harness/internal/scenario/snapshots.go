package scenario

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "snapshots-by-hand",
		Story: "Snapshots are read, compared and restored with ordinary tools. One has what a write-behind mount had closed, and a busy database in it is sound.",
		Needs: []rig.Need{rig.Program("sqlite3")},
		CI:    true,
		Run:   snapshotsByHand,
	}, rig.Scenario{
		Name:  "snapshots-match-copies",
		Story: "Every snapshot equals a local copy taken at that instant, through random changes, compaction, failovers, a new layout, repair and a restore. Then all space returns.",
		Limit: 6 * rig.Patience,
		Run:   snapshotsMatchCopies,
	})
}

// describeTree prints all that must be the same in two copies of the tree at $1.
const describeTree = `cd "$1"; find . -mindepth 1 \( -type d -printf '%p %y %m\n' -o -printf '%p %y %m %s %n %l\n' \) | sort; find . -type f -print0 | sort -z | xargs -0 -r md5sum`

func expectSameTree(t *rig.T, checker, got, want string) {
	a, b := t.Shell(describeTree, got).OK().Stdout, t.Shell(describeTree, want).OK().Stdout
	t.Expect(checker, a == b, "%s has\n%s\nand %s has\n%s", got, a, want, b)
}

func snapshotsByHand(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: withoutCompaction})
	m, behind, original := c.Mount, c.AddMount("--write-behind"), t.NewDir("original")
	c.Steadfs("volume", "create", m.Path("v")).OK()
	t.Shell(`cd "$1"; mkdir -p d/e; head -c 9000000 /dev/urandom >d/big; echo one >d/small; ln d/small d/e/link; ln -s small d/sym; mkfifo d/fifo
		truncate -s 1M d/sparse; echo end >>d/sparse; chmod 640 d/big; cp -a d "$2"`, original, m.Path("v")).OK()
	t.Must(syscall.Setxattr(m.Path("v/d/big"), "user.a", []byte("then"), 0))
	t.Expect("gallery", t.Shell(`ls "$1"`, m.Path("v/.snapshot")).Code != 0, ".snapshot exists before any snapshot")
	c.Steadfs("snapshot", "create", m.Path("v"), "first").OK()
	expectOutput(t, c.Steadfs("snapshot", "create", "/v", "first"), 1, "already")
	expectOutput(t, c.Steadfs("snapshot", "create", "/v/d", "x"), 1, "not a volume")
	t.Must(syscall.Setxattr(m.Path("v/d/big"), "user.a", []byte("now"), 0))
	t.Shell(`cd "$1"; dd if=/dev/zero of=d/big bs=1M count=2 conv=notrunc; rm -r d/e; mv d/sym d/renamed; echo new >d/new`, m.Path("v")).OK()

	expectSameTree(t, "unchanged", behind.Path("v/.snapshot/first"), original)
	expectSameTree(t, "unchanged", m.Path("v/d/.snapshot/first"), original+"/d")
	expectOutput(t, c.Steadfs("fs", "cat", "/v/d/.snapshot/first/e/link"), 0, "one")
	t.Check("gallery", t.Shell(`cd "$1"; [ "$(ls -A)" = d ]; [ "$(ls .snapshot)" = first ]; flock .snapshot/first/d/small true
		mkdir fresh fresh/.snapshot; echo mine >fresh/.snapshot/file`, m.Path("v")).Err())
	frozen := m.Path("v/.snapshot/first/d/small")
	_, opening := os.OpenFile(frozen, os.O_WRONLY, 0)
	for what, err := range map[string]error{
		"opening": opening, "removing": syscall.Unlink(frozen), "chmod": os.Chmod(frozen, 0), "truncating": os.Truncate(frozen, 0), "renaming": os.Rename(frozen, frozen+"2"),
		"mkdir": os.Mkdir(m.Path("v/.snapshot/x"), 0o777), "rmdir": syscall.Rmdir(m.Path("v/.snapshot/first")), "creating": os.WriteFile(frozen+"2", nil, 0o666),
	} {
		expectError(t, "read-only", what, err, syscall.EROFS)
	}
	expectOutput(t, c.Steadfs("snapshot", "diff", "/v/d", "first"), 0, "M\tbig\n", "-\te/\n", "+\tnew\n", "R\tsym -> renamed\n")
	expectOutput(t, c.Steadfs("snapshot", "list", "/v"), 0, "first", "2.0 MiB")

	t.Step("restoring")
	awaitRest(t, c)
	stored := c.Stored()
	c.Steadfs("snapshot", "restore", "/v", "first", "--to", "/whole").OK()
	expectSameTree(t, "restored", m.Path("whole"), original)
	t.Check("restored", t.Shell(`stamps() { cd "$1"; find d -printf '%p %T@\n' | sort; }; [ "$(stamps "$1")" = "$(stamps "$2")" ]`, m.Path("whole"), m.Path("v/.snapshot/first")).Err())
	t.Expect("restored", c.Stored() < stored+1<<20, "a restore took %d bytes", c.Stored()-stored)
	expectOutput(t, c.Steadfs("snapshot", "restore", m.Path("v/d/big"), "first"), 1, "--overwrite")
	expectOutput(t, c.Steadfs("snapshot", "restore", m.Path("v/d/e/link"), "first"), 0, "Restored 1 files")
	expectOutput(t, c.Steadfs("snapshot", "restore", "/v/d/new", "first"), 1, "not in snapshot")
	t.Shell(`cd "$1"; rm -r d/e d/new d/renamed`, m.Path("v")).OK()
	c.Steadfs("snapshot", "restore", "/v", "first", "--overwrite").OK()
	expectSameTree(t, "restored", behind.Path("v/d"), original+"/d")
	value := make([]byte, 4)
	_, err := syscall.Getxattr(m.Path("v/d/big"), "user.a", value)
	t.Expect("restored", string(value) == "then", "the xattr is %q: %v", value, err)

	t.Step("snapshots under a write-behind mount and a busy database")
	library, err := client.Connect(t.Soon(), c.ConfigPath())
	t.Must(err)
	defer func() { t.Must(library.Close()) }()
	t.Shell(`sqlite3 "$1" 'create table a(n); create table b(n, pad)'`, m.Path("v/db")).OK()
	database := t.StartShell(`until [ -e "$2" ]; do seq 20 | sed 's/.*/begin; insert into a values(&); insert into b values(&, randomblob(5000)); commit;/' | sqlite3 -bail "$1"; done`, m.Path("v/db"), t.Dir+"/enough")
	for i := range 10 {
		name := fmt.Sprint("busy", i)
		t.Must(os.MkdirAll(behind.Path("v", name, "a/b"), 0o755))
		for j := range 20 {
			t.Must(rig.Pattern(j).WriteFile(behind.Path("v", name, "a/b", fmt.Sprint(j)), 20<<10))
		}
		_, err := library.CreateSnapshot(t.Soon(), "/v", name)
		t.Must(err)
		t.Check("has-what-was-closed", rig.Pattern(19).VerifyFile(m.Path("v/.snapshot", name, name, "a/b/19"), 20<<10))
		expectOutput(t, t.Shell(`cp "$1"/db* "$2"; sqlite3 "$2/db" 'pragma integrity_check; select "same " || ((select count(*) from a) = (select count(*) from b))'`,
			m.Path("v/.snapshot", name), t.NewDir("db")), 0, "ok\nsame 1")
	}
	t.Must(os.WriteFile(t.Dir+"/enough", nil, 0o644))
	database.Wait().OK()
	t.Check("gallery", t.Shell(`[ "$(ls "$1")" = file ]`, m.Path("v/fresh/.snapshot")).Err())

	expectOutput(t, c.Steadfs("snapshot", "delete", "/v", "first"), 1, "nothing was changed")
	c.Steadfs("snapshot", "delete", "/v", "first", "--force").OK()
	_, err = os.Stat(frozen)
	expectError(t, "gallery", "a deleted snapshot", err, syscall.ENOENT)
	c.Steadfs("volume", "set", "/v", "--hourly", "2", "--weekly", "1").OK()
	t.Await("the scheduled snapshots", func() bool { return viewVolume(c, "/v").Snapshots >= 12 })
	expectOutput(t, c.Steadfs("snapshot", "list", "/v"), 0, "hourly-20", "weekly-20")
	expectOutput(t, c.Steadfs("volume", "remove", "/v"), 1, "has snapshots")
	c.CheckSound()
}

// changeAlike makes one random change in each of some trees, which must all take it or all refuse it.
func changeAlike(t *rig.T, dice *rand.Rand, trees ...string) {
	path := func() string {
		return filepath.Join([]string{"", "x", "y", "x/y"}[dice.IntN(4)], []string{"x", "y", "f", "g", "h"}[dice.IntN(5)])
	}
	roll, a, b, pattern := dice.IntN(20), path(), path(), rig.Pattern(dice.Uint64())
	offset, length := dice.Int64N(1<<dice.IntN(21)), 1+dice.IntN(1<<dice.IntN(21))
	var refused []bool
	for _, tree := range trees {
		a, b := filepath.Join(tree, a), filepath.Join(tree, b)
		var err error
		switch {
		case roll < 2:
			err = os.Mkdir(a, 0o755)
		case roll < 4:
			err = os.Remove(a)
		case roll < 6:
			err = syscall.Rename(a, b)
		case roll < 7:
			err = os.Link(a, b)
		case roll < 9:
			err = os.Truncate(a, offset)
		case roll < 10:
			err = os.Chmod(a, 0o700|os.FileMode(length&0o77))
		default:
			err = writePieces(a, pattern, offset, length, roll == 10)
		}
		refused = append(refused, err != nil)
		t.Expect("no-errors", refused[0] == (err != nil), "change %d of %s and %s gave %v", roll, a, b, err)
	}
}

// writePieces writes once, or else makes a run of small syncs, which are staged.
func writePieces(path string, pattern rig.Pattern, offset int64, length int, synced bool) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(pattern.Bytes(offset, length), offset)
	for i := int64(0); synced && i < 6 && err == nil; i++ {
		_, err = f.WriteAt(pattern.Bytes(i, 3000), offset+i*3000)
		err = errors.Join(err, f.Sync())
	}
	return errors.Join(err, f.Close())
}

func snapshotsMatchCopies(t *rig.T) {
	c, dice, model := t.Cluster(rig.Options{Quick: true, DataNodes: 6}), t.Dice(0), t.NewDir("model")
	empty, copies := c.Stored(), map[string]string{}
	used := blocksBelow(c, "/")
	c.Steadfs("volume", "create", "/v", "--undo", "5m").OK()
	compare := func(after string) {
		t.Step("comparing %d snapshots after %s", len(copies), after)
		for name, want := range copies {
			expectSameTree(t, "matches-its-copy", c.Mount.Path("v/.snapshot", name), want)
		}
	}
	for round := range 12 {
		for range 60 {
			changeAlike(t, dice, model, c.Mount.Path("v"))
		}
		name := fmt.Sprint(round)
		copies[name] = t.NewDir("copy")
		c.Steadfs("snapshot", "create", "/v", name).OK()
		t.Shell(`cp -a "$1/." "$2"`, model, copies[name]).OK()
		maps.Copy(used, blocksBelow(c, "/v/.snapshot/"+name))
		if round%4 != 3 {
			continue
		}
		victim := fmt.Sprint(round - dice.IntN(4))
		c.Steadfs("snapshot", "delete", "/v", victim, "--force").OK()
		delete(copies, victim)
		old := c.Active()
		old.Kill()
		c.AwaitFailover(old)
		c.Heal()
	}
	compare("the changes and three failovers")

	c.Steadfs("volume", "set", "/v", "--undo", "0").OK()
	c.Steadfs("ec", "-setPolicy", "-path", "/v", "-policy", "replication").OK()
	t.Await("the compactor to empty most of the blocks that the snapshots began with", func() bool {
		stay := blocksBelow(c, "/v/.snapshot")
		for id := range stay {
			if _, old := used[id]; !old {
				delete(stay, id)
			}
		}
		return len(stay) < len(used)/2
	})
	awaitRest(t, c)
	n := c.DataNodes()[0]
	n.WipeDisk()
	awaitRepair(t, c, n)
	n.Start()
	backup := filepath.Join(t.Dir, "backup")
	c.Steadfs("admin", "backup", backup).OK()
	loseMetadata(c)
	expectOutput(t, c.Steadfs("admin", "restore", backup, "--name", "nn1"), 0, "have every block")
	c.Heal()
	c.Steadfs("admin", "safemode", "leave", "-force").OK()
	for range 60 {
		changeAlike(t, dice, model, c.Mount.Path("v"))
	}
	c.Steadfs("snapshot", "create", "/v", "restored").OK()
	copies["restored"] = model
	t.Shell(`rm -r "$1"/*`, c.Mount.Path("v")).OK()
	compare("compaction, repair and a restore")
	c.CheckSound()

	c.Steadfs("admin", "holds", "drop", fmt.Sprint(c.Report().Holds[0].Id), "-force").OK()
	for name := range copies {
		c.Steadfs("snapshot", "delete", "/v", name, "--force").OK()
	}
	t.Check("space", t.Eventually(rig.Patience, func() error {
		if stored, blocks := c.Stored(), c.Report().Blocks; stored > empty+64<<10 || blocks > 0 {
			return fmt.Errorf("with no file and no snapshot left, the DataNodes hold %d bytes, not %d, in %d blocks", stored, empty, blocks)
		}
		return nil
	}))
}
