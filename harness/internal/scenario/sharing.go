package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/model"
)

func init() {
	register(rig.Scenario{
		Name:  "three-mounts-one-directory",
		Story: "Random calls by several users on three mounts match a local directory, through failovers and frozen mounts.",
		Needs: []rig.Need{rig.Root}, Limit: 10 * time.Minute,
		Run: threeMountsOneDirectory,
	}, rig.Scenario{
		Name:  "silent-reader",
		Story: "A mount that has only read freezes, and later dies; each time others wait once, and it never shows what is old.",
		CI:    true,
		Run:   silentReader,
	}, rig.Scenario{
		Name:  "mounts-meet-once",
		Story: "Two mounts remove files, and then directories, in one place after another; they wait for each other in the first at most.",
		CI:    true,
		Run:   mountsMeetOnce,
	}, rig.Scenario{
		Name:  "paused-mount-keeps-files",
		Story: "A mount is paused past the soft limit and through a failover; its open files, replaced meanwhile, still read.",
		Run:   pausedMountKeepsFiles,
	}, rig.Scenario{
		Name:  "kill-a-sharing-mount",
		Story: "A mount is killed, again and again, while three fight over one directory; nothing hangs and no process is left.",
		Needs: []rig.Need{rig.Program("flock")},
		Run:   killASharingMount,
	})
}

func threeMountsOneDirectory(t *rig.T) {
	const rounds, steps = 8, 400
	c := t.Cluster(rig.Options{})
	mounts, dice := []*rig.Node{c.Mount, c.AddMount(), c.AddMount()}, t.Dice(0)
	calls := 0
	for round := range rounds {
		var dirs []string
		for _, mount := range mounts {
			dirs = append(dirs, mount.Path(strconv.Itoa(round)))
		}
		t.Must(os.Mkdir(dirs[0], 0o755))
		m, err := model.New(dice.Uint64(), t.NewDir("local"), dirs...)
		t.Must(err)
		agree := func(err error) {
			if t.Check("same-as-local", err); err != nil {
				t.Fatalf("round %d differs from a local directory", round)
			}
		}
		work := func(steps int, among ...int) {
			for mount := among[0]; steps > 0; steps-- {
				began := time.Now()
				agree(m.Step(mount))
				if t.Called(began, 0); dice.IntN(3) == 0 {
					mount = among[dice.IntN(len(among))]
				}
			}
		}
		work(steps/4, 0, 1, 2)

		old, delay := c.Active(), time.Duration(dice.IntN(100))*time.Millisecond
		replaced := t.Go(func() {
			t.Sleep(delay)
			[]func(){old.Kill, old.Freeze}[round%2]()
			c.AwaitFailover(old)
		})
		work(steps/2, 0, 1, 2)
		replaced()
		c.Heal()

		// The shell thaws it, as this process may be waiting in a page fault by then.
		victim, others := round%3, []int{(round + 1) % 3, (round + 2) % 3}
		agree(m.CompareTrees(victim))
		work(1, others...)
		mounts[victim].Freeze()
		thawing := t.StartShell(`sleep 1.6; kill -CONT "$1"`, strconv.Itoa(mounts[victim].Server()))
		work(1+dice.IntN(30), others...)
		agree(m.CompareOpenFiles(victim))
		agree(m.CompareTrees(victim))
		thawing.Wait().OK()
		mounts[victim].Thaw()
		work(steps/4, victim, others[0], others[1])

		for mount := range mounts {
			agree(m.CompareTrees(mount))
		}
		t.Must(m.Close())
		calls += m.Steps
		t.Expect("conclusive", m.Succeeded >= m.Steps/5, "only %d of %d calls succeeded", m.Succeeded, m.Steps)
	}
	t.Measure("calls", float64(calls), "")
	c.CheckSound()
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func silentReader(t *rig.T) {
	const files = 10
	// look shows modes, contents, an absent name and a listing.
	const look = `cd "$1"; stat -c %a ?; cat ?; test -e new && echo new; ls`
	c := t.Cluster(rig.Options{})
	for _, fault := range []string{"frozen", "dead"} {
		reader, dir := c.AddMount(), c.Mount.Path(fault)
		t.Shell(`mkdir "$1"; cd "$1"; for i in $(seq 0 $(($2 - 1))); do echo old >$i; done`, dir, strconv.Itoa(files)).OK()
		t.Shell(look, reader.Path(fault)).OK()
		// With no time between, its kernel has all that it may be given.
		held, err := os.Open(reader.Path(fault, "0"))
		t.Must(errors.Join(err, second(held.Stat())))
		map[string]func(){"frozen": reader.Freeze, "dead": reader.Kill}[fault]()

		began := time.Now()
		t.Must(os.Chmod(filepath.Join(dir, "0"), 0o600))
		t.Measure("delay by a "+fault+" reader", milliseconds(time.Since(began)), "ms")
		var mode os.FileMode
		asked := t.Go(func() {
			if info, err := held.Stat(); err == nil {
				mode = info.Mode()
			}
		})
		began = time.Now()
		for i := range files {
			t.Must(os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), []byte("new\n"), 0))
		}
		t.Must(errors.Join(os.Remove(filepath.Join(dir, "1")), os.WriteFile(filepath.Join(dir, "new"), nil, 0o644)))
		took := time.Since(began)
		t.Measure("later changes beside a "+fault+" reader", milliseconds(took), "ms")
		t.Expect("waited-for-once", took < files/2*wire.CallbackTerm, "%d more changes took %v", files, took)

		if fault == "frozen" {
			waking := t.StartShell(look, reader.Path(fault))
			want := t.Shell(look, dir).OK().Stdout
			reader.Thaw()
			got := waking.Wait().OK().Stdout
			asked()
			t.Expect("wakes-to-the-truth", got == want && mode == 0o600, "it showed mode %v and\n%s\nnot 0600 and\n%s", mode, got, want)
		}
		asked()
		_ = held.Close() // its mount may be dead
	}
}

func mountsMeetOnce(t *rig.T) {
	const dirs = 16
	c := t.Cluster(rig.Options{})
	mounts := []*rig.Node{c.AddMount(), c.AddMount()}
	for _, maker := range []string{"touch", "mkdir"} {
		t.Shell(`cd "$1"; for d in $(seq -f "$3%g" "$2"); do mkdir $d; $3 $d/0 $d/1; done`, c.Mount.Dir, strconv.Itoa(dirs), maker).OK()
		var waited []string
		for d := range dirs {
			if dir := fmt.Sprint(maker, d+1); removeAtOnce(t, mounts, dir) > (wire.CallbackTerm / 2).Seconds() {
				waited = append(waited, dir)
			}
		}
		t.Measure("directories in which they waited, after "+maker, float64(len(waited)), "")
		t.Expect("waited-once", len(waited) < dirs/4, "they waited in the directories %v", waited)
	}
}

// removeAtOnce has each of two mounts remove a name that the other's kernel has.
func removeAtOnce(t *rig.T, mounts []*rig.Node, dir string) (took float64) {
	for _, m := range mounts {
		t.Must(errors.Join(second(os.Stat(m.Path(dir, "0"))), second(os.Stat(m.Path(dir, "1")))))
	}
	took = seconds(func() {
		shareOut(t, len(mounts), 0, len(mounts), func(i int) { t.Must(os.Remove(mounts[i].Path(dir, strconv.Itoa(i)))) })
	})
	for i, m := range mounts {
		_, err := os.Stat(m.Path(dir, strconv.Itoa(1-i)))
		t.Expect("gone-at-once", errors.Is(err, os.ErrNotExist), "what the other mount removed gives %v", err)
	}
	return took
}

func second[T any](_ T, err error) error { return err }

func pausedMountKeepsFiles(t *rig.T) {
	const size, softLimit = 1 << 20, 2 * time.Second
	c := t.Cluster(rig.Options{Configure: func(cfg *config.Config) { cfg.Leases.SoftLimit.Duration = softLimit }})
	paused, names := c.AddMount(), []string{"before", "after"}
	var held []*os.File
	for i, name := range names {
		t.Must(rig.Pattern(i).WriteFile(c.Mount.Path(name), size))
		f, err := os.Open(paused.Path(name))
		t.Must(err)
		held = append(held, f)
	}
	paused.Freeze()
	for _, name := range names {
		t.Step("replacing a file %s a failover", name)
		if name == "after" {
			old := c.Active()
			old.Kill()
			c.AwaitFailover(old)
		}
		t.Shell(`echo new >"$1.new"; mv "$1.new" "$1"`, c.Mount.Path(name)).OK()
		t.Sleep(2*softLimit + time.Second)
	}
	c.Heal()
	for i, f := range held {
		t.Check("keeps-its-files", rig.Pattern(i).VerifyFile(fmt.Sprint("/proc/self/fd/", f.Fd()), size))
		expectContent(t, paused.Path(names[i]), []byte("new\n"))
		t.Must(f.Close())
	}
	t.Await("the replaced files to be freed", func() bool { return c.Report().Orphans == 0 })
	c.CheckSound()
}

// processesOf lists the command lines that have a path as one word.
func processesOf(t *rig.T, path string) (lines []string) {
	files, err := filepath.Glob("/proc/[0-9]*/cmdline")
	t.Must(err)
	for _, file := range files {
		line, _ := os.ReadFile(file) // it may have ended
		if words := strings.Split(string(line), "\x00"); slices.Contains(words, path) {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

func killASharingMount(t *rig.T) {
	// Each prints a dot for each round, and ends at its first error.
	const fight = `cd "$1/shared"; exec 3<>log; while :; do
		flock 3; echo $$ >>log; flock -u 3; cat log >/dev/null
		echo $$ >$$.new; mv $$.new current; mkdir $$; rmdir $$; ls >/dev/null; printf .
	done`
	c := t.Cluster(rig.Options{Quick: true})
	victim, dice := c.AddMount(), t.Dice(0)
	t.Must(os.Mkdir(c.Mount.Path("shared"), 0o755))
	progress := func(commands ...*rig.Command) {
		for _, command := range commands {
			before := len(command.Stdout())
			t.Await("a worker to get on", func() bool {
				if command.Exited() {
					t.Fatalf("a worker ended: %w", command.Wait().Err())
				}
				return len(command.Stdout()) > before+2
			})
		}
	}
	survivors := []*rig.Command{t.StartShell(fight, c.Mount.Dir), t.StartShell(fight, c.AddMount().Dir)}
	for range 5 {
		victim.Start()
		doomed := []*rig.Command{t.StartShell(fight, victim.Dir), t.StartShell(fight, victim.Dir)}
		progress(doomed...)
		t.Sleep(time.Duration(dice.IntN(100)) * time.Millisecond)
		victim.Kill()
		t.Check("nothing-left", t.Eventually(rig.Patience, func() error {
			if left := processesOf(t, victim.Dir); len(left) > 0 || !doomed[0].Exited() || !doomed[1].Exited() {
				return fmt.Errorf("the dead mount's workers or its own processes remain: %q", left)
			}
			return nil
		}))
		progress(survivors...)
	}
}
