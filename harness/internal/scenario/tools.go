package scenario

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// Real programs, each across failovers and checked from a second mount.
func init() {
	for _, s := range []struct {
		name, story string
		needs       []rig.Need
		run         func(*toolRun)
	}{
		{"git", "git clones, commits and collects garbage; `git fsck` is clean", []rig.Need{rig.Program("git")}, runGit},
		{"sqlite", "SQLite transacts from two mounts, and in WAL mode on one; both databases stay whole", []rig.Need{rig.Program("sqlite3")}, runSQLite},
		{"rsync", "`rsync -aHAXS` copies an awkward tree and `--inplace` updates it; the copy is exact", []rig.Need{rig.Program("rsync"), rig.ACLs}, runRsync},
		{"tar", "tar unpacks an awkward tree; packed again, it is the same archive", []rig.Need{rig.ACLs}, runTar},
		{"fio", "fio writes at random by three engines; every block verifies", []rig.Need{rig.Program("fio")}, runFio},
		{"counter", "Eight processes on two mounts raise a counter under a lock; no step is lost", nil, runCounter},
		{"go-build", "Go builds a program with its cache on the mount; the program runs", []rig.Need{rig.Go}, runGoBuild},
	} {
		register(rig.Scenario{
			Name:  s.name + "-through-failover",
			Story: "While the active is killed: " + s.story + ".",
			// A cold Go build alone takes longer than all the rest.
			Needs: s.needs, CI: slices.Contains([]string{"git", "sqlite", "counter"}, s.name), Limit: 10 * time.Minute,
			Run: func(t *rig.T) {
				c := t.Cluster(rig.Options{Quick: true})
				s.run(&toolRun{T: t, cluster: c, dirs: []string{c.Mount.Dir, c.AddMount().Dir, t.NewDir("local")}})
				t.Check("no-leaked-lease-or-lock", t.Eventually(rig.Patience, c.NothingHeld))
				c.CheckSound()
			},
		})
	}
}

// toolRun runs scripts in which $A and $B are two mounts and $L is a local directory.
type toolRun struct {
	*rig.T
	cluster *rig.Cluster
	dirs    []string
}

func (r *toolRun) start(script string) *rig.Command {
	return r.StartShell(`A=$1 B=$2 L=$3; export HOME="$L"; cd "$L"`+"\n"+script, r.dirs...)
}

func (r *toolRun) sh(script string) string {
	return strings.TrimSpace(r.start(script).Wait().OK().Stdout)
}

func (r *toolRun) check(checker, script string) { r.Check(checker, r.start(script).Wait().Err()) }

// throughFailover runs scripts at once, and kills the active as soon as they
// have made some changes. It fails unless one was still running by then.
func (r *toolRun) throughFailover(scripts ...string) {
	const changes = 15
	c := r.cluster
	victim := c.Active()
	before := c.Status(victim).Txid
	var commands []*rig.Command
	for _, script := range scripts {
		commands = append(commands, r.start(script))
	}
	running := func() bool { return slices.ContainsFunc(commands, func(c *rig.Command) bool { return !c.Exited() }) }
	r.Await("the programs to change something", func() bool { return c.Status(victim).Txid >= before+changes || !running() })
	victim.Kill()
	r.Expect("failover-during-work", running(), "the programs ended before the failover")
	c.AwaitFailover(victim)
	victim.Start()
	for _, command := range commands {
		r.Check("no-errors", command.Wait().Err())
	}
	c.AwaitReady()
}

func runGit(r *toolRun) {
	r.sh(`git config --global user.name Test; git config --global user.email test@example.invalid
		git init -q origin; cd origin
		for i in $(seq 60); do mkdir -p d$((i % 7)); seq $((i * i * 9)) >d$((i % 7))/f$i; done
		git add .; git commit -qm first`)
	r.throughFailover(`git clone -q --no-local origin "$A/repo"`)
	r.throughFailover(`cd "$A/repo"
		for i in 1 2 3 4 5; do echo $i >>d$i/f$i; git commit -qam "change $i"; done
		git gc -q --prune=now`)
	r.check("git-fsck", `cd "$B/repo"; git fsck --full --strict
		test "$(git rev-list --count HEAD)" = 6
		git diff --exit-code HEAD`)
}

func runSQLite(r *toolRun) {
	const each = 25
	// Every transaction moves money and logs it, so a lost or torn one shows in the sums.
	r.Must(os.WriteFile(r.dirs[2]+"/work.sql", []byte(".timeout 120000\n"+strings.Repeat(`BEGIN IMMEDIATE;
		UPDATE account SET balance = balance + iif(id = 1, -1, 1); INSERT INTO log VALUES (randomblob(9000)); COMMIT;
		SELECT count(*) FROM log;
		`, each)), 0o644))
	for mode, second := range map[string]string{"delete": "$B", "wal": "$A"} {
		r.Step("journal mode %s", mode)
		r.sh(fmt.Sprintf(`sqlite3 "$A/%s.db" 'PRAGMA journal_mode = %[1]s; CREATE TABLE account (id, balance);
			CREATE TABLE log (entry); INSERT INTO account VALUES (1, 0), (2, 0)'`, mode))
		const work = `sqlite3 -bail "%s/%s.db" <work.sql`
		r.throughFailover(fmt.Sprintf(work, "$A", mode), fmt.Sprintf(work, second, mode))
		r.sh(fmt.Sprintf(`sqlite3 "$A/%s.db" 'DELETE FROM log WHERE rowid %% 2; VACUUM'`, mode))
		got := r.sh(fmt.Sprintf(`sqlite3 "$B/%s.db" 'PRAGMA integrity_check; PRAGMA journal_mode;
			SELECT group_concat(balance) FROM account; SELECT count(*) FROM log'`, mode))
		want := fmt.Sprintf("ok\n%s\n-%d,%[2]d\n%d", mode, 2*each, each)
		r.Expect("integrity", got == want, "the database says %q, not %q", got, want)
	}
}

// awkwardTree has one of everything that a careless copy loses.
const awkwardTree = `mkdir -p tree/shared; cd tree
	setfacl -m u:60001:rwx,d:g:60002:rx shared; chmod g+s,+t shared
	for i in $(seq 80); do seq $((i * i * 3)) >shared/f$i; done
	seq 500000 >big; ln big shared/hard; ln -s big soft; ln -s nowhere dangling; mkfifo fifo
	truncate -s 20M sparse; seq 9000 >>sparse
	echo odd >"$(printf 'not \377 text')"; : >empty; chmod 4750 empty
	setfattr -n user.note -v kept big; find . -exec touch -h -d '1985-10-26 01:21:00.123456789' {} +
	if [ "$(id -u)" = 0 ]; then chown 60001:60002 sparse; fi`

func runRsync(r *toolRun) {
	const same = `left=$(rsync -aHAXcni --delete --modify-window=-1 tree/ "$B/tree/"); echo "$left"; test -z "$left"`
	r.sh(awkwardTree)
	r.throughFailover(`rsync -aHAXS tree/ "$A/tree/"`)
	r.check("same-tree", same)
	r.check("still-sparse", `test "$(stat -c %b "$B/tree/sparse")" -lt 2048`)
	r.sh(`for f in tree/big tree/shared/f*; do echo changed | dd of="$f" bs=1 seek=5000 conv=notrunc status=none; done`)
	r.throughFailover(`rsync -aHAXc --inplace --no-whole-file tree/ "$A/tree/"`)
	r.Check("same-tree", r.Eventually(rig.Patience, func() error { return r.start(same).Wait().Err() })) // attributes are cached
}

func runTar(r *toolRun) {
	const pack = `tar --create --sort=name --format=pax --pax-option=delete=atime,delete=ctime --numeric-owner --acls --xattrs --xattrs-include='user.*'`
	r.sh(awkwardTree)
	r.sh(pack + ` -f first.tar tree`)
	r.throughFailover(`tar --extract -p --acls --xattrs -f first.tar -C "$A"`)
	r.check("same-tree", pack+` -f - -C "$B" tree | cmp - first.tar`)
}

func runFio(r *toolRun) {
	const jobs = ` --size=6m --rw=randwrite --verify=crc32c --verify_fatal=1 --verify_state_save=0 --randseed=1 \
		--name=buffered --ioengine=psync --bs=4k --fsync=32 \
		--name=direct --ioengine=libaio --direct=1 --iodepth=8 --bs=256k --end_fsync=1 \
		--name=mapped --ioengine=mmap --bs=16k --end_fsync=1`
	r.throughFailover(`fio --directory="$A"` + jobs)
	r.check("right-bytes", `fio --directory="$B" --verify_only=1`+jobs)
}

func runCounter(r *toolRun) {
	const each = 15
	raise := func(mount string) string {
		return fmt.Sprintf(`for i in $(seq %d); do
			(flock 9; read n <&9; echo $((n + 1)) >"%s/counter") 9<"%[2]s/counter"
		done`, each, mount)
	}
	r.sh(`echo 0 >"$A/counter"`)
	r.throughFailover(slices.Repeat([]string{raise("$A"), raise("$B")}, 4)...)
	got := r.sh(`cat "$B/counter"`)
	r.Expect("no-lost-update", got == fmt.Sprint(8*each), "the counter is %s, not %d", got, 8*each)
}

func runGoBuild(r *toolRun) {
	const env = `export GOFLAGS= GOPROXY=off GOTOOLCHAIN=local CGO_ENABLED=0; `
	r.sh(`go telemetry off; mkdir "$A/hello" "$A/tmp"; cd "$A/hello"; echo 'module hello' >go.mod
		echo 'package main; import "fmt"; func main() { fmt.Println("hello") }' >main.go`)
	r.throughFailover(env + `cd "$A/hello"; GOCACHE="$A/cache" GOTMPDIR="$A/tmp" go build -trimpath`)
	r.check("program-runs", `test "$("$B/hello/hello")" = hello`)
	r.check("cache-is-whole", env+`cd "$B/hello"; GOCACHE="$B/cache" go build -trimpath -x -o "$L/again" 2>"$L/steps"
		cmp hello "$L/again"; if grep '/compile ' "$L/steps"; then exit 1; fi`)
}
