package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	for name, flags := range map[string][]string{"programs-through-takeovers": nil, "write-behind-through-takeovers": {"--write-behind"}} {
		register(rig.Scenario{
			Name: name,
			Story: "git, SQLite, random writes and a shell that runs from the mount see no error while its process is killed or taken over " +
				"200 times, some during a failover. So does fsx, if it is installed.",
			Needs: []rig.Need{rig.Program("git"), rig.Program("sqlite3")}, Lacks: lacksResend, Limit: 10 * time.Minute,
			Run: func(t *rig.T) { programsThroughTakeovers(t, flags) },
		})
	}
}

func programsThroughTakeovers(t *rig.T, flags []string) {
	const replacements, failoverEvery = 200, 40
	c := t.Cluster(rig.Options{MountFlags: flags})
	m := c.Mount
	r := &toolRun{T: t, cluster: c, dirs: []string{m.Dir, c.AddMount().Dir, t.NewDir("local")}}
	r.sh(`git config --global user.name Test; git config --global user.email test@example.invalid; git init -q "$A/repo"
		cp /bin/sh "$A/sh"; mkdir "$A/db" "$A/lines" "$A/random"
		for mode in delete wal; do sqlite3 "$A/db/$mode" "PRAGMA journal_mode = $mode; CREATE TABLE log (n, entry)"; done`)
	// Each prints how many rounds it has made.
	rounds := func(body string) string {
		return `i=0; until test -e "$L/stop"; do i=$((i + 1)); ` + body + `; done; echo $i`
	}
	const insert = `sqlite3 -bail "$A/db/%s" "INSERT INTO log VALUES ($i, randomblob(9000))"`
	programs := []*rig.Command{
		r.start(`cd "$A/repo"; ` + rounds(`mkdir -p d$((i % 5)); seq $((i * 99)) >d$((i % 5))/f$((i % 9)); git add .; git commit -qm $i; test $((i % 20)) != 0 || git gc -q --prune=now`)),
		r.start(rounds(fmt.Sprintf(insert+"; "+insert, "delete", "wal"))),
		r.start(`export A L; cd "$A/lines"; exec "$A/sh" -ec '` + rounds(`echo $i >>log; mkdir d; ln log d/x; mv d/x y; rm y; rmdir d`) + `'`),
	}
	if fsx, err := exec.LookPath("fsx"); err == nil {
		programs = append(programs, r.start(rounds(fsx+` -q -N 300 -S $i -P "$L" "$A/random/fsx" >&2`)))
	} else {
		t.LeaveOut("fsx", err)
	}
	var stop atomic.Bool
	var model []byte
	written := t.Go(func() { model = writeAtRandom(t, m.Path("random", "file"), t.Dice(1), &stop) })

	dice := t.Dice(0)
	for i := range replacements {
		var victim *rig.Node
		if i%failoverEvery == failoverEvery/2 {
			victim = c.Active()
			victim.Kill()
		}
		if dice.IntN(2) == 0 {
			m.TakeOver().OK()
		} else {
			m.CrashServer()
		}
		if victim != nil {
			c.AwaitFailover(victim)
			victim.Start()
			c.AwaitReady()
		}
		// Most pauses let work go on. Some end while the last process's work is being committed, and some after the next has a term.
		switch pause := dice.IntN(20); {
		case pause < 3:
			t.Sleep(time.Duration(dice.IntN(60)) * time.Millisecond)
		case pause < 7:
			t.Sleep(1500 * time.Millisecond)
		default:
			t.Must(unix.Statfs(m.Dir, new(unix.Statfs_t)))
			t.Sleep(time.Duration(dice.IntN(100)) * time.Millisecond)
		}
		if t.Failed() || slices.ContainsFunc(programs, (*rig.Command).Exited) {
			break
		}
	}
	r.sh(`touch stop`)
	stop.Store(true)
	written()
	var made []any
	for _, p := range programs {
		made = append(made, strings.TrimSpace(p.Wait().OK().Stdout))
	}
	t.Step("the programs made %v rounds", made)
	r.check("git-fsck", fmt.Sprintf(`cd "$B/repo"; git fsck --full --strict; test "$(git rev-list --count HEAD)" = %s; git diff --exit-code HEAD`, made[0]))
	r.check("integrity", fmt.Sprintf(`for mode in delete wal; do
		test "$(sqlite3 "$B/db/$mode" 'PRAGMA integrity_check; SELECT count(*), count(DISTINCT n) FROM log' | xargs)" = 'ok %s|%[1]s'; done`, made[1]))
	r.check("runs-once", fmt.Sprintf(`seq %s | cmp - "$B/lines/log"`, made[2]))
	got, err := os.ReadFile(r.dirs[1] + "/random/file")
	t.Expect("right-bytes", err == nil && bytes.Equal(got, model), "the file differs from what was written (%v)", err)
	t.Check("no-leaked-lease-or-lock", t.Eventually(rig.Patience, c.NothingHeld))
	c.CheckSound()
}

// writeAtRandom changes a file that it seldom syncs, checks what it reads, and returns what the file should hold.
func writeAtRandom(t *rig.T, path string, dice *rand.Rand, stop *atomic.Bool) (model []byte) {
	const maxSize = 12 << 20
	f, appender := mustOpen(t, path, os.O_RDWR|os.O_CREATE), mustOpen(t, path, os.O_WRONLY|os.O_APPEND)
	resize := func(size int) { model = append(model, make([]byte, max(size-len(model), 0))...)[:size] }
	for round := 0; !stop.Load() && !t.Failed(); round++ {
		offset, length := dice.IntN(len(model)+1), 1+dice.IntN(1<<dice.IntN(19))
		if dice.IntN(200) == 0 {
			length = 9 << 20 // a stream, whose tail moves from batch to batch
		}
		var err error
		switch p, what := rig.Pattern(round).Bytes(0, length), dice.IntN(20); {
		case len(model) > maxSize || what == 0:
			resize(offset)
			err = f.Truncate(int64(offset))
		case what == 1:
			clear(model[offset:min(offset+length, len(model))])
			err = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(offset), int64(length))
		case what == 2 && dice.IntN(10) == 0:
			err = f.Sync()
		case what < 8:
			model = append(model, p...)
			_, err = appender.Write(p)
		case what < 14:
			resize(max(len(model), offset+length))
			copy(model[offset:], p)
			_, err = f.WriteAt(p, int64(offset))
		default:
			n, _ := f.ReadAt(p, int64(offset))
			t.Expect("right-bytes", bytes.Equal(p[:n], model[offset:min(offset+length, len(model))]), "round %d read other bytes than were written", round)
		}
		t.Check("no-errors", err)
		t.Sleep(2 * time.Millisecond)
	}
	t.Check("no-errors", errors.Join(f.Close(), appender.Close()))
	return model
}
