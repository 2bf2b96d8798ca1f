package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "one-volume-one-credential",
		Story: "A host joins with a token for one volume, and mounts it with no flag. No command shows it another's names, and no token opens another's bytes.",
		Needs: []rig.Need{rig.Root}, CI: true, Run: oneVolumeOneCredential,
	}, rig.Scenario{
		Name:  "security-all-squash",
		Story: "On a client whose users are all mapped to one, root and others share what they make, and can do just what that user can.",
		Needs: []rig.Need{rig.Root}, Run: securityAllSquash,
	})
}

// foreignText fills the files, and is in the names, that a limited client must not see.
const foreignText = "foreign"

func writeForeign(t *rig.T, path string, size int) {
	t.Must(os.WriteFile(path, bytes.Repeat([]byte(foreignText), size/len(foreignText)), 0o644))
}

// joinedHolder is a host that has joined with a token. flags are for `steadfs token create`.
func joinedHolder(t *rig.T, admin holder, name string, flags ...string) holder {
	h := holder{t: t, dir: t.NewDir(name), name: name}
	line := admin.steadfs(append([]string{"token", "create", "--name", name}, flags...)...).OK().Stdout
	h.steadfs(strings.Fields(line)[1:]...).OK()
	var err error
	h.cfg, err = config.Load(h.configPath())
	t.Must(err)
	return h
}

// expectNothingForeign reads the whole of each block that the holder gets a token for with some files.
func expectNothingForeign(t *rig.T, h holder, paths ...string) {
	nameNodes, dataNodes := nameservice.Connect(h.cfg, rpc.TCP{}), blocks.NewClient(h.endpoint(), slog.New(slog.DiscardHandler))
	defer nameNodes.Close()
	defer dataNodes.Close()
	for _, path := range paths {
		page, err := wire.GetExtents.Call(t.Soon(), nameNodes, &wire.ExtentsRequest{Inode: inodeAt(t, path)})
		t.Must(err)
		t.Expect("tokens", len(page.Blocks) > 0, "%s is in no block", path)
		for _, b := range page.Blocks {
			all := make([]byte, b.Length)
			t.Must(dataNodes.Read(t.Soon(), b, 0, all))
			t.Expect("tokens", !bytes.Contains(all, []byte(foreignText)), "the token for block %d of %s opens another volume's bytes", b.Id, path)
		}
	}
}

func oneVolumeOneCredential(t *rig.T) {
	const small, large = 20 << 10, 3 << 20
	c := t.Cluster(rig.Options{Configure: keepBlocks})
	whole, sizes := c.Mount, map[string]int64{"converted": small, "converted-large": large, "packed": small, "cloned": small}
	t.Must(os.MkdirAll(whole.Path("teams/own"), 0o755))
	c.Steadfs("volume", "create", "/"+foreignText).OK()
	for _, name := range []string{"converted", "converted-large"} {
		writeForeign(t, whole.Path(foreignText+"-"+name), int(sizes[name]))
		t.Must(rig.Pattern(1).WriteFile(whole.Path("teams/own", name), sizes[name]))
	}
	c.Steadfs("volume", "create", "/teams/own", "--quota", "100MiB").OK()
	c.Steadfs("snapshot", "create", "/teams/own", "s").OK()
	writeForeign(t, whole.Path(foreignText, foreignText), small)
	t.Must(errors.Join(rig.Pattern(1).WriteFile(whole.Path("teams/own/packed"), small), rig.Pattern(1).WriteFile(whole.Path(foreignText, "source"), small)))
	t.Run("cp", "--reflink=auto", whole.Path(foreignText, "source"), whole.Path("teams/own/cloned")).OK()

	admin := newHolder(t, c, "operator", "--role", "admin")
	refused(t, admin.steadfs("token", "create", "--role", "client", "--volume", "/teams"), "not a volume", "volume create")
	refused(t, admin.steadfs("token", "create", "--role", "admin", "--volume", "/teams/own"), "cannot be limited", "use client")
	tenant := joinedHolder(t, admin, "tenant", "--role", "client", "--volume", whole.Path("teams/own"))
	m := tenant.mount(c, "--write-behind")
	t.Must(os.Remove(m.Path("converted-large"))) // so only the snapshot has it
	for name, size := range sizes {
		path := m.Path(name)
		if strings.HasPrefix(name, "converted") {
			path = m.Path(".snapshot/s", name)
		}
		t.Measure("the first read of "+name, 1000*seconds(func() { t.Check("own-bytes", rig.Pattern(1).VerifyFile(path, size)) }), "ms")
		expectNothingForeign(t, tenant, path)
	}

	t.Step("writing through a crash and a failover")
	writer := t.StartWriter(m.Dir, "written")
	if lacksResend() == nil {
		m.CrashServer()
	}
	c.Active().Restart()
	writer.AwaitProgress()
	t.Check("no-errors", errors.Join(writer.Stop(), writer.Verify(whole.Path("teams/own"))))
	c.Heal()

	t.Step("what its commands show")
	for command, code := range map[string]int{
		"status": 0, "status --json": 0, "volume list": 0, "fs ls /teams/own": 0, "fs ls " + m.Dir: 0, "snapshot list /teams/own": 0, "fs mkdir -p /teams/own/d/e": 0,
		"fs ls /": 1, "fs ls /teams": 1, "fs ls /teams/own/..": 1, "fs mkdir /teams/new": 1, "top": 1, "audit": 1, "fsck /": 1, "snapshot create /teams/own x": 1,
	} {
		out := tenant.steadfs(strings.Fields(command)...)
		said := out.Stdout + out.Stderr
		t.Expect("listings", min(out.Code, 1) == code && !strings.Contains(said, foreignText) && !strings.Contains(said, whole.Dir), "%s exited with %d: %s", command, out.Code, said)
	}
	refused(t, tenant.steadfs("mount", t.NewDir("never"), "--subdir", "/"+foreignText), "does not reach", "/teams/own")
	_, err := byHandle(t, m, whole.Path(foreignText, foreignText))
	expectError(t, "confined", "the handle of another volume's file", err, syscall.ESTALE)

	t.Step("a read-only certificate for two volumes, renewed")
	reader := newHolder(t, c, "reader", "--role", "read-only", "--volume", "/teams/own", "--volume", "/"+foreignText)
	c.Steadfs("cert", "renew", reader.name, "--out", reader.bundle()).OK()
	refused(t, reader.steadfs("mount", t.NewDir("never")), "/teams/own", "/"+foreignText)
	below := reader.mount(c, "--subdir", "/teams/own/d")
	expectError(t, "read-only", "a mkdir", os.Mkdir(below.Path("e/new"), 0o755), syscall.EROFS)
	below.Stop()

	t.Step("a directory leaves the volume, and then there is a new volume at the same path")
	c.Steadfs("snapshot", "delete", "/teams/own", "s", "--force").OK()
	left := mustOpen(t, m.Path("d/e/open"), os.O_RDWR|os.O_CREATE)
	t.Must(errors.Join(left.Sync(), flock(left, syscall.LOCK_EX)))
	c.Steadfs("volume", "create", "/teams/own/d").OK()
	t.Check("outlives-a-conversion", m.TakeOver().Err())
	_ = left.Close() // it has lost the file
	taker := mustOpen(t, whole.Path("teams/own/d/e/open"), os.O_RDWR)
	t.Check("outlives-a-conversion", errors.Join(t.Eventually(rig.Patience, func() error { return flock(taker, syscall.LOCK_EX|syscall.LOCK_NB) }), taker.Close()))
	c.Steadfs("volume", "remove", "/teams/own", "--force").OK()
	c.Steadfs("volume", "create", "/teams/own").OK()
	_, err = os.ReadFile(m.Path("packed"))
	expectError(t, "by-identity", "a read", err, fs.ErrPermission)
	m.Stop()
	refused(t, tenant.steadfs("mount", t.NewDir("never")), "have been removed", "get another")
	c.CheckSound()
}

func securityAllSquash(t *rig.T) {
	c := t.Cluster(rig.Options{})
	t.Shell(`cd "$1"; umask 022; chmod 755 .; mkdir -m 1777 tmp; mkdir -m 700 closed; touch open secret closed/file tmp/others
		chmod 600 secret; chown 1234 secret closed tmp/others`, c.Mount.Dir).OK()
	m := newHolder(t, c, "everyone", "--all-squash", "2000:3000").mount(c)
	m.TakeOver().OK()
	for _, uid := range []string{"0", "1234"} {
		run := func(script string) rig.Output {
			return t.Run("setpriv", "--reuid="+uid, "--regid="+uid, "--clear-groups", "sh", "-ec", `cd "$1"; umask 077; `+script, "sh", m.Dir)
		}
		t.Check("one-user", run(fmt.Sprintf(`cat open; mkdir -p tmp/ours; echo %s >>tmp/ours/log; cat tmp/ours/log; chmod 640 tmp/ours/log; touch -d @1 tmp/ours/log
			cp /bin/true tmp/ours/run; tmp/ours/run; mv tmp/ours/run tmp/run; rm tmp/run; test ! -w open`, uid)).Err())
		for _, script := range []string{
			"cat secret", "ls closed", "stat closed/file", "cd closed", ": >>open", "truncate -s 0 open", "mkdir new", "rm -f tmp/others",
			"chmod 666 open", "chown 1234 tmp/ours/log", "touch tmp/own; chmod 0 tmp/own; cat tmp/own", "mknod tmp/device c 1 3",
		} {
			out := run(script)
			denied := slices.ContainsFunc([]string{"Permission denied", "not permitted", "can't cd"}, func(text string) bool { return strings.Contains(out.Stderr, text) })
			t.Expect("squashed", out.Code != 0 && denied, "as %s, %q exited with %d: %s", uid, script, out.Code, out.Stderr)
		}
	}
	expectOutput(t, t.Shell(`stat -c '%u:%g %a' "$1"; cat "$1"`, c.Mount.Path("tmp/ours/log")), 0, "2000:3000 640\n0\n1234\n")
}
