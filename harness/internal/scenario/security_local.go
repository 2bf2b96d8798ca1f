package scenario

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
)

func init() {
	register(rig.Scenario{
		Name:  "security-other-user",
		Story: "A cluster under `up` listens only on loopback, and another local user gets nothing from its files or its ports.",
		Needs: []rig.Need{rig.Root}, Run: securityOtherUser,
	}, rig.Scenario{
		Name:  "security-root-squash",
		Story: "Root on a squashed client cannot read or change what is root's alone, and what it makes is nobody's.",
		CI:    true, Needs: []rig.Need{rig.Root}, Run: securityRootSquash,
	})
}

const nobodyID = 65534

func securityOtherUser(t *rig.T) {
	l := t.Local()
	l.Up().OK()
	t.Must(os.WriteFile(filepath.Join(l.Mount, "file"), []byte("private"), 0o600)) // root's mount lets others in
	cfg, err := config.Load(l.ConfigPath())
	t.Must(err)

	nobodyRuns := func(args ...string) rig.Output {
		return t.Run(append([]string{"setpriv", fmt.Sprint("--reuid=", nobodyID), fmt.Sprint("--regid=", nobodyID), "--clear-groups"}, args...)...)
	}
	control := filepath.Join(t.NewDir("public"), "file")
	t.Must(errors.Join(os.WriteFile(control, nil, 0o644), os.Chmod(control, 0o644)))
	nobodyRuns("cat", control).OK()
	t.Expect("private-mount", nobodyRuns("cat", filepath.Join(l.Mount, "file")).Code != 0, "another user reads a private file")
	readable := nobodyRuns("find", l.Dir, "-type", "f", "-readable").Stdout
	t.Expect("private-files", readable == "", "another user can read %s", readable)
	for _, n := range cfg.Nodes() {
		if n.Dir != "" {
			info, err := os.Stat(n.Dir)
			t.Must(err)
			t.Expect("private-files", info.Mode().Perm() == 0o700, "%s has mode %v", n.Dir, info.Mode())
		}
	}

	for _, n := range l.Status() {
		addresses := listening(t, n.Pid)
		t.Expect("loopback-only", len(addresses) > 0 || n.Role == config.RoleMount, "%s does not seem to listen", n.Name)
		for _, address := range addresses {
			t.Expect("loopback-only", strings.HasPrefix(address, "0100007F:"), "%s listens on %s", n.Name, address)
		}
	}

	// The ports and the cluster's id are no secret, and anyone can make an authority.
	plain, dir := cfg.Endpoint(rpc.TCP{}), t.NewDir("stranger")
	homemade := plain
	t.Must(credentials.Provide(filepath.Join(dir, credentials.AuthorityDir), filepath.Join(dir, credentials.BundleDir), cfg.Cluster))
	plain.Credentials, homemade.Credentials = nil, credentials.At(filepath.Join(dir, credentials.BundleDir))
	for _, n := range cfg.Nodes() {
		for _, stranger := range []rpc.Endpoint{plain, homemade} {
			conn := stranger.Client(n.Address)
			_, err := wire.Status.Call(t.Soon(), conn, new(wire.Empty))
			conn.Close()
			expectError(t, "private-ports", "a stranger's call to "+string(n.Name), err, errs.Untrusted)
		}
		for _, path := range []string{"/", "/metrics"} {
			status := webStatus(t, "http://"+n.WebAddress+path)
			t.Expect("private-ports", status == http.StatusUnauthorized || status == http.StatusNotFound, "%s of %s gave %d with no token", path, n.Name, status)
		}
	}
	t.Run("cp", l.ConfigPath(), dir).OK()
	refused(t, t.Steadfs("mount", t.NewDir("mount"), "--wait", "500ms", "--config", filepath.Join(dir, local.ConfigFile)), "another authority", "use bundles from")
	l.Down().OK()
}

func webStatus(t *rig.T, url string) int {
	request, err := http.NewRequestWithContext(t.Soon(), http.MethodGet, url, nil)
	t.Must(err)
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	t.Must(err)
	t.Must(reply.Body.Close())
	return reply.StatusCode
}

// listening lists a process's listening TCP addresses, as /proc/net writes them.
func listening(t *rig.T, pid int) (addresses []string) {
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	t.Must(err)
	held := map[string]bool{}
	for _, path := range descriptors {
		target, _ := os.Readlink(path) // it may have closed
		held[target] = true
	}
	for _, table := range []string{"tcp", "tcp6"} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, table))
		if !errors.Is(err, fs.ErrNotExist) {
			t.Must(err)
		}
		for line := range strings.Lines(string(text)) {
			const address, state, inode, listens = 1, 3, 9, "0A"
			if f := strings.Fields(line); f[state] == listens && held["socket:["+f[inode]+"]"] {
				addresses = append(addresses, f[address])
			}
		}
	}
	return addresses
}

func securityRootSquash(t *rig.T) {
	c := t.Cluster(rig.Options{})
	t.Shell(`cd "$1"; umask 022; chmod 755 .; mkdir -m 1777 tmp; mkdir -m 700 closed
		for f in open secret closed/file tmp/roots; do echo text >$f; done; chmod 600 secret`, c.Mount.Dir).OK()
	path := newHolder(t, c, "squashed", "--root-squash").mount(c).Path
	read := func(name string) error {
		_, err := os.ReadFile(path(name))
		return err
	}
	for what, err := range map[string]error{
		"reading root's secret":       read("secret"),
		"reading in root's directory": read("closed/file"),
		"writing root's file":         os.WriteFile(path("open"), []byte("x"), 0),
		"truncating root's file":      os.Truncate(path("open"), 1),
		"creating in root's":          os.Mkdir(path("new"), 0o755),
		"removing root's file":        syscall.Unlink(path("tmp/roots")),
		"moving root's file":          os.Rename(path("secret"), path("tmp/mine")),
		"linking root's secret":       os.Link(path("secret"), path("tmp/mine")),
		"opening up root's secret":    os.Chmod(path("secret"), 0o644),
		"taking root's secret":        os.Chown(path("secret"), nobodyID, nobodyID),
		"making a device":             unix.Mknod(path("tmp/device"), unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))),
		"setting a trusted attribute": unix.Setxattr(path("open"), "trusted.key", []byte("x"), 0),
	} {
		expectError(t, "squashed", what, err, fs.ErrPermission)
	}
	t.Check("no-errors", errors.Join(read("open"), os.WriteFile(path("tmp/own"), []byte("text"), 0o755), os.Chown(path("tmp/own"), 0, 0)))
	var own unix.Stat_t
	t.Must(unix.Stat(c.Mount.Path("tmp/own"), &own))
	t.Expect("squashed", own.Uid == nobodyID && own.Gid == nobodyID, "root's new file belongs to %d:%d", own.Uid, own.Gid)
	got := t.Shell(`cd "$1"; cat open secret tmp/roots tmp/own; stat -c '%a %u' secret`, c.AddMount().Dir).OK().Stdout
	t.Expect("untouched", got == strings.Repeat("text\n", 3)+"text600 0\n", "the files hold %q", got)
}
