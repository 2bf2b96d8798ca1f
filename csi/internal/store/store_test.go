package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

var conn *client.Client

func TestMain(m *testing.M) {
	cluster, err := clustertest.Start()
	if err == nil {
		conn, err = client.Connect(context.Background(), cluster.ConfigFile)
	}
	if err == nil {
		m.Run()
		err = errors.Join(conn.Close(), cluster.Stop(), goleak.Find())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var plain = Spec{Mode: 0o777, Undo: -1}

func from(snapshot Name, clone ID) Spec {
	s := plain
	s.Snapshot, s.Clone = snapshot, clone
	return s
}

type fixture struct {
	*testing.T
	*Store
	ctx context.Context
}

func begin(t *testing.T) fixture {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("it needs root")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return fixture{t, New(conn, fmt.Sprintf("/%s-%d", strings.ReplaceAll(t.Name(), "/", "-"), time.Now().UnixNano())), ctx}
}

func (f fixture) must(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

func (f fixture) equal(got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("(-want +got):\n%s", diff)
	}
}

func (f fixture) fails(err error, want errs.Kind) {
	if f.Helper(); !errors.Is(err, want) {
		f.Errorf("got %v, want %v", err, want)
	}
}

func second[T any](_ T, err error) error { return err }

func (f fixture) create(name Name, size int64, spec Spec) Volume {
	f.Helper()
	v, err := f.Create(f.ctx, name, Range{Least: size}, spec)
	f.must(err)
	return v
}

// populate gives a volume what a careless copy would lose.
func (f fixture) populate(v Volume) {
	f.Helper()
	f.must(errors.Join(
		conn.Mkdir(f.ctx, v.Path+"/dir", 0o750),
		conn.Put(f.ctx, v.Path+"/dir/file", strings.NewReader("contents"), 0, 0o640),
		conn.Symlink(f.ctx, "dir/file", v.Path+"/symlink"),
		conn.Chown(f.ctx, v.Path, 1000, 2000),
		conn.Chmod(f.ctx, v.Path, fs.ModeSetgid|0o770)))
}

// tree describes all in a volume.
func (f fixture) tree(v Volume) (lines []string) {
	f.Helper()
	var visit func(name string)
	visit = func(name string) {
		info, err := conn.Lstat(f.ctx, path.Join(v.Path, name))
		f.must(err)
		stat := info.Sys().(*syscall.Stat_t)
		line := fmt.Sprintln(name, info.Mode(), stat.Uid, stat.Gid, stat.Nlink, info.ModTime())
		if info.Mode().IsRegular() {
			file, err := conn.Open(f.ctx, path.Join(v.Path, name))
			f.must(err)
			text, err := io.ReadAll(file)
			f.must(errors.Join(err, file.Close()))
			line += string(text)
		}
		if lines = append(lines, line); info.IsDir() {
			entries, err := conn.ReadDir(f.ctx, path.Join(v.Path, name))
			f.must(err)
			for _, e := range entries {
				visit(path.Join(name, e.Name()))
			}
		}
	}
	visit(".")
	return lines
}

// kept lists what the store's directories have.
func (f fixture) kept() (names []string) {
	for _, dir := range []string{deletedDir, makingDir, passesDir, snapshotsDir, volumesDir} {
		entries, err := f.list(f.ctx, dir)
		f.must(err)
		for _, e := range entries {
			names = append(names, dir+"/"+e.Name())
		}
	}
	return names
}

// watched calls after once each change has been made. If that fails, so do the change and all later ones.
type watched struct {
	*client.Client
	after func(change string) error
	dead  error
}

func (w *watched) do(change string, call func() error) error {
	if w.dead != nil {
		return w.dead
	}
	err := call()
	if w.dead = w.after(change); w.dead != nil {
		return w.dead
	}
	return err
}

func watch[T any](w *watched, change string, call func() (T, error)) (result T, err error) {
	err = w.do(change, func() (err error) {
		result, err = call()
		return err
	})
	return result, err
}

func (w *watched) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return w.do("Chmod", func() error { return w.Client.Chmod(ctx, name, mode) })
}

func (w *watched) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	if _, err := w.Stat(ctx, name); err == nil {
		return w.dead
	}
	return w.do("MkdirAll", func() error { return w.Client.MkdirAll(ctx, name, perm) })
}

func (w *watched) Put(ctx context.Context, name string, r io.Reader, flag int, perm fs.FileMode) error {
	return w.do("Put", func() error { return w.Client.Put(ctx, name, r, flag, perm) })
}

func (w *watched) RenameNoReplace(ctx context.Context, from, to string) error {
	return w.do("Rename", func() error { return w.Client.RenameNoReplace(ctx, from, to) })
}

func (w *watched) RemoveAll(ctx context.Context, name string) error {
	return w.do("RemoveAll", func() error { return w.Client.RemoveAll(ctx, name) })
}

func (w *watched) CreateVolume(ctx context.Context, name string, c client.VolumeChange) (client.Volume, error) {
	return watch(w, "CreateVolume", func() (client.Volume, error) { return w.Client.CreateVolume(ctx, name, c) })
}

func (w *watched) SetVolume(ctx context.Context, name string, c client.VolumeChange) (client.Volume, error) {
	return watch(w, "SetVolume", func() (client.Volume, error) { return w.Client.SetVolume(ctx, name, c) })
}

func (w *watched) RemoveVolume(ctx context.Context, name string) error {
	return w.do("RemoveVolume", func() error { return w.Client.RemoveVolume(ctx, name) })
}

func (w *watched) CreateSnapshot(ctx context.Context, volume, name string) (client.Snapshot, error) {
	return watch(w, "CreateSnapshot", func() (client.Snapshot, error) { return w.Client.CreateSnapshot(ctx, volume, name) })
}

func (w *watched) DeleteSnapshot(ctx context.Context, volume, name string) error {
	return w.do("DeleteSnapshot", func() error { return w.Client.DeleteSnapshot(ctx, volume, name) })
}

func (w *watched) Restore(ctx context.Context, name, snapshot string, o client.RestoreOptions) (client.Restored, error) {
	return watch(w, "Restore", func() (client.Restored, error) { return w.Client.Restore(ctx, name, snapshot, o) })
}

var errKilled = errors.New("the process was killed")

// process is another on the same directory.
func (f fixture) process(after func(change string) error) *Store {
	return New(&watched{Client: conn, after: after}, f.dir)
}

func (f fixture) killedAfter(change string) *Store {
	return f.process(func(made string) error {
		if made == change {
			return errKilled
		}
		return nil
	})
}

func TestEveryCallCanBeCutShortAndMadeAgain(t *testing.T) {
	for cut, reached := 1, true; reached && !t.Failed(); cut++ {
		f := begin(t)
		reached = false
		// thrice makes a call that dies after so many changes, makes it again, and then again for nothing.
		thrice := func(call func(*Store) error) {
			t.Helper()
			left := cut
			err := call(f.process(func(string) error {
				if left--; left == 0 {
					return errKilled
				}
				return nil
			}))
			if reached = reached || left <= 0; left > 0 {
				f.must(err)
			}
			f.must(errors.Join(call(f.Store), call(f.Store)))
		}
		create := func(name Name, spec Spec) (v Volume) {
			t.Helper()
			thrice(func(s *Store) (err error) {
				v, err = s.Create(f.ctx, name, Range{Least: 1 << 20}, spec)
				return err
			})
			f.equal(v.Quota, int64(1<<20))
			return v
		}
		a := create("a", plain)
		f.populate(a)
		want := f.tree(a)
		f.must(f.KeepPass(f.ctx, a.ID.Volume, false, "sealed"))
		thrice(func(s *Store) error { return second(s.CreateSnapshot(f.ctx, "s", a.ID)) })
		clone := create("clone", from("", a.ID))
		f.equal(f.tree(clone), want)
		thrice(func(s *Store) error { return s.Delete(f.ctx, a.ID) })
		restored := create("restored", from("s", ID{}))
		f.equal(f.tree(restored), want)
		f.equal(f.kept(), []string{"deleted/" + a.ID.String(), "snapshots/s", "volumes/clone", "volumes/restored"})
		emptied, err := conn.Volume(f.ctx, f.path(deletedDir, a.ID.String(), dataDir))
		f.must(err)
		f.equal([]int{emptied.Snapshots, emptied.UndoSnapshots, int(emptied.Undo)}, []int{1, 0, 0})
		f.equal(len(f.tree(Volume{Path: emptied.Path})), 1)

		thrice(func(s *Store) error { return s.DeleteSnapshot(f.ctx, "s") })
		thrice(func(s *Store) error { return s.Delete(f.ctx, clone.ID) })
		f.equal(f.kept(), []string{"volumes/restored"})
		f.equal(f.tree(restored), want)
	}
}

func TestAnOvertakenAttemptNeverAppears(t *testing.T) {
	for _, change := range []string{"CreateVolume", "Put", "CreateSnapshot", "Restore", "SetVolume"} {
		f := begin(t)
		a := f.create("a", 1<<20, plain)
		f.populate(a)
		var winner Volume
		slow, err := f.process(func(made string) error {
			if made == change && winner.Path == "" {
				winner = f.create("clone", 1<<20, from("", a.ID))
			}
			return nil
		}).Create(f.ctx, "clone", Range{Least: 1 << 20}, from("", a.ID))
		if err == nil {
			f.equal(slow.ID, winner.ID)
		}
		f.equal(f.create("clone", 1<<20, from("", a.ID)).ID, winner.ID)
		f.equal(f.tree(winner), f.tree(a))
		f.equal(f.kept(), []string{"volumes/a", "volumes/clone"})
		snapshots, err := conn.Snapshots(f.ctx, a.Path)
		f.must(err)
		f.equal(len(snapshots), 0)
	}
}

func TestALateCallSparesALaterVolumeOfItsName(t *testing.T) {
	f := begin(t)
	old := f.create("a", 1<<20, plain)
	f.must(f.Delete(f.ctx, old.ID))
	now := f.create("a", 1<<20, plain)
	f.must(f.Delete(f.ctx, old.ID))
	f.fails(second(f.Expand(f.ctx, old.ID, Range{Least: 2 << 20})), errs.NotFound)
	f.fails(second(f.CreateSnapshot(f.ctx, "s", old.ID)), errs.NotFound)
	found, err := f.Volume(f.ctx, now.ID)
	f.must(err)
	f.equal(found, now)
}

func TestNoSnapshotIsKeptOfAVolumeThatIsBeingDeleted(t *testing.T) {
	f := begin(t)
	a := f.create("a", 1<<20, plain)
	_, err := f.process(func(made string) error {
		if made == "CreateSnapshot" {
			f.must(f.Delete(f.ctx, a.ID))
		}
		return nil
	}).CreateSnapshot(f.ctx, "s", a.ID)
	f.fails(err, errs.NotFound)
	f.fails(second(f.Snapshot(f.ctx, "s")), errs.NotFound)
	f.must(f.Sweep(f.ctx, time.Time{}))
	f.equal(f.kept(), []string(nil))
}

func TestSweepClearsOnlyWhatWasGivenUp(t *testing.T) {
	f := begin(t)
	a, b := f.create("a", 1<<20, plain), f.create("b", 1<<20, plain)
	f.must(second(conn.CreateSnapshot(f.ctx, b.Path, "an administrator's")))
	f.must(f.Delete(f.ctx, b.ID))
	if _, err := f.killedAfter("Restore").Create(f.ctx, "clone", Range{}, from("", a.ID)); !errors.Is(err, errKilled) {
		t.Fatal(err)
	}
	before := f.kept()
	f.must(f.Sweep(f.ctx, time.Now().Add(-time.Hour)))
	f.equal(f.kept(), before)
	f.must(f.Sweep(f.ctx, time.Now().Add(time.Hour)))
	f.equal(f.kept(), []string{"deleted/" + b.ID.String(), "volumes/a"})
	f.must(conn.DeleteSnapshot(f.ctx, f.path(deletedDir, b.ID.String(), dataDir), "an administrator's"))
	f.must(errors.Join(f.Sweep(f.ctx, time.Time{}), f.Delete(f.ctx, a.ID)))
	f.equal(f.kept(), []string(nil))
}

func TestAnAdministratorsVolumeIsNeverEmptied(t *testing.T) {
	f := begin(t)
	outer, remade := f.create("outer", 1<<20, plain), f.create("remade", 1<<20, plain)
	f.must(conn.RemoveVolume(f.ctx, remade.Path))
	for id, theirs := range map[ID]Volume{outer.ID: {Path: outer.Path + "/inner"}, remade.ID: remade} {
		f.must(second(conn.CreateVolume(f.ctx, theirs.Path, client.VolumeChange{})))
		f.populate(theirs)
		want := f.tree(theirs)
		f.fails(f.Delete(f.ctx, id), errs.InUse)
		f.equal(f.tree(theirs), want)
	}
}

func TestNoVolumeComesOfASnapshotThatWasDeletedMeanwhile(t *testing.T) {
	f := begin(t)
	f.must(second(f.CreateSnapshot(f.ctx, "s", f.create("a", 1<<20, plain).ID)))
	_, err := f.process(func(made string) error {
		if made == "Restore" {
			f.must(f.DeleteSnapshot(f.ctx, "s"))
		}
		return nil
	}).Create(f.ctx, "restored", Range{}, from("s", ID{}))
	f.fails(err, errs.NotFound)
	f.equal(f.kept(), []string{"volumes/a"})
}

func TestSizes(t *testing.T) {
	f := begin(t)
	a := f.create("a", 2<<20, plain)
	f.equal(f.create("default", 0, plain).Quota, int64(defaultSize))
	f.equal(f.create("clone", 1<<20, from("", a.ID)).Quota, int64(2<<20))
	f.fails(second(f.Create(f.ctx, "small", Range{1 << 20, 1 << 20}, from("", a.ID))), errs.Quota)
	f.fails(second(f.Create(f.ctx, "a", Range{Least: 3 << 20}, plain)), errs.Exists)
	f.fails(second(f.Create(f.ctx, "a", Range{Least: 2 << 20}, Spec{Mode: 0o700, Undo: -1})), errs.Exists)
	for _, step := range [][2]int64{{3 << 20, 3 << 20}, {1 << 20, 3 << 20}} {
		quota, err := f.Expand(f.ctx, a.ID, Range{Least: step[0]})
		f.must(err)
		f.equal([]int64{quota, f.create("a", 0, plain).Quota}, []int64{step[1], step[1]})
	}
	f.fails(second(f.Expand(f.ctx, a.ID, Range{1 << 20, 1 << 20})), errs.Quota)
}

func TestPagesGoOnWhateverGoes(t *testing.T) {
	f := begin(t)
	a, b, c := f.create("a", 1, plain), f.create("b", 1, plain), f.create("c", 1, plain)
	first, next, err := f.Volumes(f.ctx, "", 1)
	f.must(errors.Join(err, f.Delete(f.ctx, a.ID), f.Delete(f.ctx, b.ID)))
	rest, last, err := f.Volumes(f.ctx, next, 1)
	f.must(err)
	f.equal(append(first, rest...), []Volume{a, c})
	f.equal(last, Name(""))
}

func TestANewerRecordIsLeftAlone(t *testing.T) {
	f := begin(t)
	a := f.create("a", 1, plain)
	f.must(f.write(f.ctx, f.path(volumesDir, "a", recordFile), versioned{recordVersion + 1}))
	f.fails(f.Delete(f.ctx, a.ID), errs.TooNew)
	f.fails(second(f.Create(f.ctx, "a", Range{}, plain)), errs.TooNew)
	f.equal(f.kept(), []string{"volumes/a"})
}

func TestAnyNameIsSafeInAPath(t *testing.T) {
	seen := map[Name]bool{}
	for _, given := range []string{"pvc-1", "PVC-1", "..", "a/../../b", "a.1", "a\n", "\x00", strings.Repeat("x", 128), string(NameOf(".."))} {
		name := NameOf(given)
		id, ok := ParseID(ID{name, 7}.String())
		if !ok || id != (ID{name, 7}) || seen[name] || strings.ContainsAny(string(name), "./\n\x00") {
			t.Errorf("%q is named %q, which reads as %v", given, name, id)
		}
		seen[name] = true
	}
	for _, text := range []string{"", "a", "a.0", "a.01", "../a.1", "a.1\n", "a.99999999999999999999"} {
		if id, ok := ParseID(text); ok {
			t.Errorf("%q reads as %v", text, id)
		}
	}
}
