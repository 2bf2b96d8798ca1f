package scenario

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "volumes-by-hand",
		Story: "A directory becomes a volume under a write-behind mount's work and through a failover, shows its usage in df, keeps links in, and is dissolved again.",
		Needs: []rig.Need{rig.Root},
		Run:   volumesByHand,
	}, rig.Scenario{
		Name:  "quota-is-exact",
		Story: "Six writers on three mounts, one with write-behind, fill a quota. It is reached and not passed, write reports it, and removing goes on.",
		Needs: []rig.Need{rig.Root},
		Run:   quotaIsExact,
	})
	register(rig.Scenario{
		Name:  "appends-under-quota",
		Story: "A file under a quota shows its true size after each append, also one that has to wait for room.",
		CI:    true, Run: appendsShowUnderQuota,
	})
}

// volumeView is a row of `volume list --json`.
type volumeView struct {
	Path          string
	Bytes, Inodes int64
	Snapshots     int
	UndoSeconds   int64 `json:"undo_seconds"`
	UndoSnapshots int   `json:"undo_snapshots"`
	UndoBytes     int64 `json:"undo_bytes"`
	Counting      bool
}

func viewVolume(c *rig.Cluster, path string) volumeView {
	var all []volumeView
	c.Steadfs("volume", "list", path, "--json").OK().JSON(&all)
	return all[0]
}

func volumesByHand(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	m, behind := c.Mount, c.AddMount("--write-behind")
	t.Shell(`cd "$1"; mkdir -p team/a/b; head -c 3000000 /dev/zero >team/a/b/big; ln team/a/b/big outside; ln team/a/b/big team/inside`, m.Dir).OK()
	expectOutput(t, c.Steadfs("volume", "create", m.Path("team")), 1, "hard links outside it", "/team/")
	t.Must(os.Remove(m.Path("outside")))

	t.Step("converting it while a write-behind mount makes and moves files in it")
	busy := t.StartShell(`cd "$1"; i=0; until [ -e "$2" ]; do i=$((i+1)); mkdir d$i; echo data >d$i/f; mv d$i/f a/f$i; ln a/f$i d$i/l; done; sync .; echo $i`, behind.Path("team"), t.Dir+"/enough")
	t.Await("a few hundred inodes", func() bool { return c.Report().Inodes > 200 })
	create := t.Start(t.Binary, "volume", "create", "/team", "--quota", "10MiB", "--inodes", "100000", "--config", c.ConfigPath())
	t.Await("the conversion to begin", func() bool {
		v := viewVolume(c, "/team")
		return v.Counting || v.Path == "/team"
	})
	c.Active().Restart()
	expectOutput(t, create.Wait(), 0, "/team", "10 MiB")
	t.Must(os.WriteFile(t.Dir+"/enough", nil, 0o644))
	var made int64
	_, err := fmt.Sscan(busy.Wait().OK().Stdout, &made)
	t.Must(err)
	v := viewVolume(c, "/team/a")
	t.Expect("usage", v.Path == "/team" && v.Bytes == 3000000+5*made && v.Inodes == 4+2*made, "after %d rounds the volume is %+v", made, v)
	var fs unix.Statfs_t
	t.Must(unix.Statfs(m.Path("team/a"), &fs))
	t.Expect("df", fs.Blocks*uint64(fs.Bsize) == 10<<20 && int64(fs.Bavail) == (10<<20-v.Bytes)/fs.Bsize && fs.Ffree == uint64(100000-v.Inodes), "statfs gives %+v", fs)

	for _, mount := range []*rig.Node{m, behind} {
		expectError(t, "boundary", "a rename out", os.Rename(mount.Path("team/inside"), mount.Path("out")), syscall.EXDEV)
		expectError(t, "boundary", "a link out", os.Link(mount.Path("team/inside"), mount.Path("out")), syscall.EXDEV)
	}
	t.Shell(`cd "$1"; mv team/a/f1 moved; mv team crew; chown 1234 crew/inside`, m.Dir).OK()
	expectOutput(t, c.Steadfs("volume", "users", "/crew"), 0, "1234  2.9 MiB")
	expectOutput(t, c.Steadfs("volume", "create", "/crew/empty", "--json"), 0, `"path": "/crew/empty"`)
	expectError(t, "boundary", "removing a volume's top", syscall.Rmdir(behind.Path("crew/empty")), syscall.EBUSY)
	for command, says := range map[string]string{
		"create /crew": "a volume already", "create /moved": "not a directory", "set /crew/a --quota 1GiB": `name "/crew"`, "set /crew": "nothing to change",
		"set /crew --quota 5": "no unit", "set /crew --inodes -1": "negative", "create /new --undo 200h": "at most", "remove /": "always a volume",
	} {
		expectOutput(t, c.Steadfs(append([]string{"volume"}, strings.Fields(command)...)...), 1, says)
	}
	expectOutput(t, c.Steadfs("fsck", "/"), 0, "HEALTHY")

	t.Await("an undo snapshot", func() bool { return viewVolume(c, "/crew").UndoSnapshots > 0 })
	expectOutput(t, c.Steadfs("volume", "remove", "/crew"), 1, "nothing was changed")
	c.Steadfs("volume", "remove", "/crew", "--force").OK()
	t.Check("boundary", os.Rename(m.Path("crew/inside"), m.Path("out")))
	v = viewVolume(c, "/crew")
	t.Expect("usage", v.Path == "/" && v.Bytes == 3000000+5*made+5, "the root is %+v", v)
	c.Heal()
	c.CheckSound()
}

// fillQuota writes until it is refused, and returns what write had accepted.
func fillQuota(path string, pattern rig.Pattern) (accepted int64, refusal, closing error) {
	const piece = 64 << 10
	f, err := os.Create(path)
	for err == nil {
		var n int
		n, err = f.Write(pattern.Bytes(accepted, piece))
		accepted += int64(n)
	}
	return accepted, err, f.Close()
}

func appendsShowUnderQuota(t *rig.T) {
	const piece = 1 << 20
	c := t.Cluster(rig.Options{})
	c.Steadfs("volume", "create", "/logs", "--quota", "1GiB").OK()
	f, err := os.OpenFile(c.Mount.Path("logs", "log"), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	t.Must(err)
	for size := int64(piece); size <= 20*piece && !t.Failed(); size += piece {
		_, err := f.Write(make([]byte, piece))
		t.Must(err)
		info, err := f.Stat()
		t.Must(err)
		t.Expect("right-size", info.Size() == size, "a file of %d bytes shows %d", size, info.Size())
	}
	t.Must(f.Close())
}

func quotaIsExact(t *rig.T) {
	const quota = 40 << 20
	c := t.Cluster(rig.Options{})
	mounts := []*rig.Node{c.Mount, c.AddMount(), c.AddMount("--write-behind")}
	c.Steadfs("volume", "create", "/v", "--quota", "40MiB").OK()
	var waits []func()
	for i := range 6 {
		waits = append(waits, t.Go(func() {
			name := fmt.Sprint("v/", i)
			accepted, refusal, closing := fillQuota(mounts[i%3].Path(name), rig.Pattern(i))
			expectError(t, "refused-by-write", "a write", refusal, syscall.EDQUOT)
			if closing == nil { // a reservation can run out on a slow machine, and then close says so
				t.Check("accepted-is-kept", rig.Pattern(i).VerifyFile(c.Mount.Path(name), accepted))
				return
			}
			expectError(t, "refused-by-write", "a close", closing, syscall.EDQUOT)
			t.Measure(fmt.Sprint("writer ", i, " was refused late"), 1, "")
		}))
	}
	for _, wait := range waits {
		wait()
	}
	accepted, _, closing := fillQuota(c.Mount.Path("v/last"), 9)
	t.Check("accepted-is-kept", errors.Join(closing, rig.Pattern(9).VerifyFile(c.Mount.Path("v/last"), accepted)))
	used := viewVolume(c, "/v").Bytes
	t.Measure("left for a seventh writer", float64(accepted)*100/quota, "%")
	t.Expect("exact", used == quota, "the volume has %d bytes", used)

	for i, m := range mounts {
		t.Step("with the quota full, on %s", m.Name)
		name := fmt.Sprint("v/", i)
		t.Expect("refused-by-write", t.Shell(`echo more >>"$1"`, m.Path(name)).Code != 0, "echo >> succeeded")
		t.Check("shrinking", t.Shell(`dd if=/dev/zero of="$1" bs=4k count=1 conv=notrunc`, m.Path(name)).Err())
		// Filling a hole reserves nothing, so it is the commit that refuses.
		f, err := os.Create(m.Path("v/sparse"))
		t.Must(errors.Join(err, f.Truncate(1<<20), f.Sync()))
		_, err = f.Write(make([]byte, 1<<20))
		expectError(t, "exact", "filling a hole", errors.Join(err, f.Close()), syscall.EDQUOT)
		t.Check("shrinking", t.Shell(`cd "$1"; rm sparse; mkdir ../d$2; sync ../d$2; n=$(stat -c %s $2); rm $2; head -c $n /dev/zero >$2; : >$2; head -c $n /dev/zero >$2`, m.Path("v"), fmt.Sprint(i)).Err())
	}

	t.Step("limits on inodes and on one user")
	t.Shell(`rm "$1"/*; chmod 1777 "$1"`, c.Mount.Path("v")).OK()
	c.Steadfs("volume", "set", "/v", "--inodes", "21").OK()
	expectOutput(t, t.Shell(`cd "$1"; for i in $(seq 30); do touch $i || break; done; ls | wc -l`, mounts[2].Path("v")), 0, "20\n", "quota exceeded")
	t.Shell(`cd "$1"; for f in *; do rm $f; done; head -c 2000000 /dev/zero >big; touch mine; chown 1234 mine`, c.Mount.Path("v")).OK()
	expectOutput(t, c.Steadfs("volume", "set", "/v", "--user", "1234", "--quota", "1MiB"), 0, "1234", "1.0 MiB")
	accepted, refusal, closing := fillQuota(mounts[1].Path("v/mine"), 1)
	t.Expect("exact", accepted == 1<<20 && errors.Is(refusal, syscall.EDQUOT) && closing == nil, "a user wrote %d bytes, and got %v and %v", accepted, refusal, closing)
	expectError(t, "exact", "giving the user more", os.Chown(c.Mount.Path("v/big"), 1234, 0), syscall.EDQUOT)
	c.CheckSound()
}
