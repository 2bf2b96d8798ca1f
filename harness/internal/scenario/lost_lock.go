package scenario

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(rig.Scenario{
		Name:  "lost-lock-fences",
		Story: "A paused mount loses locks to another. Whoever relied on one can change nothing until it is closed; everyone else carries on.",
		CI:    true,
		Run:   lostLockFences,
	}, rig.Scenario{
		Name:  "lost-writes-are-reported",
		Story: "Writes that are dropped fail an fsync on any descriptor, and take no other process's chmod with them.",
		Run:   lostWritesAreReported,
	}, rig.Scenario{
		Name:  "kill-an-unseen-process",
		Story: "In an outage, a process outside the mount's PID namespace can be killed, and a killed lookup detaches nothing.",
		Needs: []rig.Need{rig.Root},
		Run:   killUnseenProcess,
	})
}

func shortSoftLimit(cfg *config.Config) { cfg.Leases.SoftLimit.Duration = time.Second }

// pausedScripts are shell scripts that stop at `pause` until they are resumed.
type pausedScripts struct {
	t   *rig.T
	dir string
}

// start runs a script in dir, and returns once it has reached its pause.
func (p pausedScripts) start(name, dir, script string) *rig.Command {
	gate := filepath.Join(p.dir, name)
	p.t.Must(os.WriteFile(gate+".sh", []byte("touch "+gate+"; until [ -e "+p.dir+"/resume ]; do sleep 0.05; done"), 0o600))
	command := p.t.StartShell(`cd "$1"; export pause="timeout 120 sh $2.sh" done="$2.done"; `+script, dir, gate)
	p.t.Await(name+" to pause", func() bool { _, err := os.Stat(gate); return err == nil })
	return command
}

func (p pausedScripts) resume() { p.t.Must(os.WriteFile(filepath.Join(p.dir, "resume"), nil, 0o600)) }

func lostLockFences(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: shortSoftLimit})
	a, b, scripts := c.Mount, c.AddMount(), pausedScripts{t, t.NewDir("gates")}
	t.Shell(`cd "$1"; echo 100 >balance; touch lock shell orphan kept victim; chmod 644 victim`, a.Dir).OK()
	const everyChange = `for change in 'echo 1 >balance' 'touch new' 'mkdir new' 'rm victim' 'mv victim new' 'ln victim new' 'ln -s a new' \
		'chmod 600 victim' 'truncate -s 5 victim' 'flock -n victim true'; do if sh -c "$change"; then echo "$change went through"; fi; done`
	adder := scripts.start("adder", a.Dir, `flock lock sh -c 'v=$(cat balance); $pause; echo $((v+1)) >balance'`)
	// flock(1) has exited by the pause, and only the descriptor leads to the shell.
	shell := scripts.start("shell", a.Dir, `exec 9<shell; flock 9; $pause; `+everyChange+`; flock -u 9; `+everyChange+`; exec 9<&-; echo again >after-close`)
	// The shell has exited too, and its child has a new parent.
	scripts.start("orphan", a.Dir, `exec 9<orphan; flock 9; setsid sh -c '$pause; mkdir new || echo refused >"$done"' >/dev/null 2>&1 & until [ -e "$2" ]; do sleep 0.05; done`).Wait()
	keeper := scripts.start("keeper", a.Dir, `flock kept sh -ec '$pause; echo fine >under-kept-lock'`)
	bystander := scripts.start("bystander", a.Dir, `$pause; mkdir bystander; echo fine >bystander/file`)

	a.Freeze()
	t.Shell(`cd "$1"; flock lock sh -c 'echo $(($(cat balance)+10)) >balance'; flock shell true; flock orphan true`, b.Dir).OK()
	scripts.resume()
	a.Thaw()
	out := adder.Wait()
	t.Expect("fenced", out.Code != 0 && strings.Contains(out.Stderr, "error"), "the script that lost its lock exits %d with %q", out.Code, out.Stderr)
	out = shell.Wait()
	t.Expect("fenced", out.Stdout == "", "without the lock, %s", out.Stdout)
	t.Check("recovers", errors.Join(out.Err(), keeper.Wait().Err(), bystander.Wait().Err()))
	t.Check("fenced", t.Eventually(rig.Patience, func() error { _, err := os.Stat(filepath.Join(scripts.dir, "orphan.done")); return err }))
	expectContent(t, b.Path("balance"), []byte("110\n"))
	t.Shell(`cd "$1"; flock lock sh -c 'echo $(($(cat balance)+1)) >balance'`, a.Dir).OK()
	expectContent(t, b.Path("balance"), []byte("111\n"))
	expectContent(t, b.Path("after-close"), []byte("again\n"))

	t.Step("the end of a session loses its locks in the same way")
	late := pausedScripts{t, t.NewDir("gates")}
	remover := late.start("remover", a.Dir, `flock lock sh -c 'ls victim; $pause; rm victim'`)
	evictAll(t, c, a)
	late.resume()
	t.Expect("fenced", remover.Wait().Code != 0, "a script whose session was evicted removed a file")
	t.Check("recovers", t.Eventually(rig.Patience, func() error { return os.Remove(a.Path("victim")) }))
	c.CheckSound()
}

// evictAll ends a mount's sessions.
func evictAll(t *rig.T, c *rig.Cluster, mount *rig.Node) {
	var sessions []struct {
		Session    json.Number
		Mountpoint string
	}
	c.Steadfs("admin", "sessions", "--json").OK().JSON(&sessions)
	for _, s := range sessions {
		if s.Mountpoint == mount.Dir {
			t.Must(c.Steadfs("admin", "evict", s.Session.String(), "-force").Err())
		}
	}
}

func lostWritesAreReported(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: shortSoftLimit})
	a, b := c.Mount, c.AddMount()
	f := holdOpen(t, a.Path("file"), []byte("synced"), true)
	reader, err := os.Open(a.Path("file"))
	t.Must(err)
	_, err = f.WriteString("buffered")
	t.Must(err)
	t.Run("chmod", "600", a.Path("file")).OK()
	_, err = f.WriteString("dropped")
	t.Must(err)
	a.Freeze()
	t.Must(appendTo(b.Path("file"), []byte("theirs")))
	a.Thaw()
	t.Expect("reported", errors.Is(f.Sync(), syscall.EIO), "the writer was not told")
	t.Expect("reported", errors.Is(reader.Sync(), syscall.EIO), "fsync on a read-only descriptor hid the dropped writes")
	_ = f.Close() // it repeats the error
	t.Check("no-errors", reader.Close())
	info, err := os.Stat(c.AddMount().Path("file"))
	t.Must(err)
	t.Expect("durability", info.Mode() == 0o600, "the mode went back to %v", info.Mode())
	t.Check("no-errors", t.Run("sync", a.Path("file")).Err())
	c.CheckSound()
}

func killUnseenProcess(t *rig.T) {
	c := t.Cluster(rig.Options{})
	t.Must(os.MkdirAll(c.Mount.Path("dir", "below"), 0o755))
	dir, unmount := c.AddUnseeingMount("unseen")
	t.Must(syscall.Mount("tmpfs", c.Mount.Path("dir", "below"), "tmpfs", 0, ""))
	defer func() { _ = syscall.Unmount(c.Mount.Path("dir", "below"), syscall.MNT_DETACH) }() // it has gone if the check fails
	t.Must(os.WriteFile(c.Mount.Path("dir", "below", "marker"), nil, 0o600))

	c.KillAll(c.NameNodes()...)
	t.Sleep(1200 * time.Millisecond) // until the kernel has to ask again
	for _, script := range []string{`exec stat "$1/dir/below"`, `exec stat "$2/dir/below"`, `exec mkdir "$2/new"`} {
		out := t.Shell(`exec timeout -s KILL 0.5 sh -c "$3" sh "$1" "$2"`, c.Mount.Dir, dir, "echo $$; "+script)
		pid := strings.TrimSpace(out.Stdout)
		t.Await(script+" to end", func() bool {
			status, err := os.ReadFile("/proc/" + pid + "/status")
			return err != nil || strings.Contains(string(status), "zombie")
		})
	}
	c.Heal()
	_, err := os.Stat(c.Mount.Path("dir", "below", "marker"))
	t.Check("stays-mounted", err)
	t.Must(syscall.Unmount(c.Mount.Path("dir", "below"), 0))
	unmount()
}
