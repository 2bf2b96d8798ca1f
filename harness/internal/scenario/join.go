package scenario

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

func init() {
	register(rig.Scenario{
		Name: "join-and-retire",
		Story: "Hosts on loopback join by token; every first server is retired under a writer, whose certificate renews itself; " +
			"that mount, restarted, finds the new servers, and a retired one is refused.",
		Needs: []rig.Need{rig.ZooKeeper}, Limit: 4 * time.Minute,
		Run: joinAndRetire,
	})
}

var joinLine = regexp.MustCompile(`steadfs (join .*)`)

// joined is hosts that share nothing but the network.
type joined struct {
	t       *rig.T
	network string
}

func (j joined) host(i int) *loopbackHost {
	return &loopbackHost{Host: fmt.Sprint(j.network, i), Dir: filepath.Join(j.t.Dir, fmt.Sprint("host", i)), t: j.t}
}

func (h *loopbackHost) steadfs(args ...string) rig.Output {
	return h.t.Steadfs(append(args, "--config", h.config())...)
}

// invite returns the command line that a new token comes in.
func (h *loopbackHost) invite(flags ...string) []string {
	out := h.steadfs(append([]string{"token", "create", "--host", h.Host}, flags...)...).OK()
	return strings.Fields(joinLine.FindStringSubmatch(out.Stdout)[1])
}

func (h *loopbackHost) join(line []string, flags ...string) rig.Output {
	return h.steadfs(slices.Concat(line, []string{"--name", h.Host}, flags)...)
}

func (h *loopbackHost) mount(path string) *rig.Command {
	mount := h.t.Start(h.t.Binary, "mount", path, "--config", h.config(), "--wait", rig.Patience.String())
	h.t.Await("the mount", func() bool {
		if mount.Exited() {
			h.t.Fatalf("the mount has ended: %s", mount.Wait().Stderr)
		}
		return mountpoint.Inspect(path) == mountpoint.Serving
	})
	return mount
}

func joinAndRetire(t *rig.T) {
	// Not from the seed: two runs at once must not share addresses.
	j := joined{t, fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250))}
	old, client := []*loopbackHost{j.host(1), j.host(2), j.host(3)}, j.host(9)
	said := old[0].steadfs("init", "--here", old[0].Host, old[1].Host, old[2].Host, "--zookeeper", t.StartZooKeeper().Address, "--data-dir", "data").OK().Stdout
	t.Step("%s", said)
	old[0].start()
	for i, line := range joinLine.FindAllStringSubmatch(said, -1) {
		old[1+i].steadfs(strings.Fields(line[1])...).OK()
		old[1+i].start()
	}
	old[0].awaitWell()
	j.refuseBadTokens(old)

	client.join(old[0].invite("--role", "client", "--valid-for", "15s")).OK()
	bundle := credentials.At(filepath.Join(client.Dir, credentials.BundleDir))
	first, path := bundle.Certificate(), t.NewDir("mount")
	mount := client.mount(path)
	writer := t.StartWriter(path, "file")
	refused(t, client.steadfs("member", "remove", "dn1"), "has the role client", "use other credentials")
	t.Await("the certificate to renew itself", func() bool { return bundle.Certificate().Expires.After(first.Expires) })

	var fresh []*loopbackHost
	for i, roles := range []string{"datanode,journalnode,namenode", "datanode,journalnode,namenode", "datanode"} {
		h := j.host(4 + i)
		t.Step("%s", h.join(old[0].invite("--role", "server"), "--run", roles).OK().Stdout)
		h.start()
		fresh = append(fresh, h)
	}
	admin := fresh[0]
	admin.awaitWell()
	admin.steadfs("member", "add", "journalnode", fresh[2].Host).OK()

	t.Step("the third server is down while it is retired, and the authority moves")
	old[2].node.Signal(syscall.SIGTERM)
	old[2].node.Wait()
	admin.steadfs("config", "set", "storage.dead-after", "2s").OK()
	for _, name := range []string{"jn3", "dn3", "jn2", "nn2", "dn2", "jn1", "dn1", "nn1"} {
		out := admin.steadfs("member", "remove", name).OK()
		t.Step("%s", out.Stdout)
		t.Expect("authority", strings.Contains(out.Stdout, "the certificate authority is on") == (name == "nn1"), "removing %s says %s", name, out.Stdout)
		writer.AwaitProgress()
	}
	t.Must(os.Rename(filepath.Join(old[0].Dir, credentials.AuthorityDir), filepath.Join(admin.Dir, credentials.AuthorityDir)))
	for _, h := range old[:2] {
		h.node.Signal(syscall.SIGTERM)
		t.Check("clean-exit", h.node.Wait().Err())
	}
	got := memberNames(t, admin.steadfs("member", "list", "--json"))
	t.Expect("members", got == "dn4 dn5 dn6 jn4 jn5 jn6 nn3 nn4", "the members are %s", got)
	expectOutput(t, old[2].steadfs("datanode", "--name", "dn3"), supervisor.ExitRetired, "has been removed")
	t.Await("the first certificate to expire", func() bool { return time.Now().After(first.Expires) })
	writer.AwaitProgress()
	t.Check("no-errors", writer.Stop())

	t.Step("the mount is restarted, with a config file that names no server that is left")
	mount.Signal(syscall.SIGTERM)
	mount.Wait().OK()
	mount = client.mount(path)
	t.Check("durability", writer.Verify(path))
	t.Check("fsck", admin.steadfs("fsck", "--verify").Err())
	admin.awaitWell()
	mount.Signal(syscall.SIGTERM)
	mount.Wait().OK()
	admin.steadfs("cert", "revoke", client.Host).OK()
	late := j.host(10)
	late.join(admin.invite("--role", "read-only")).OK()
	expectOutput(t, late.steadfs("fs", "ls", "/"), 0, "file")
}

func (j joined) refuseBadTokens(servers []*loopbackHost) {
	t, stranger, signer := j.t, j.host(20), servers[0]
	refused(t, servers[1].steadfs("token", "create", "--role", "client", "--host", servers[1].Host), "has the directory 'authority'", "run this there")
	refused(t, stranger.join(signer.invite("--role", "client", "--ttl", "1ns")), "used or has expired", "token create")
	refused(t, stranger.join(signer.invite("--role", "client", "--name", "another")), "the token is for another", "--name")
	line := signer.invite("--role", "client")
	changed := func(at int, to string) []string { return slices.Replace(slices.Clone(line), at, at+1, to) }
	token := line[3]
	refused(t, stranger.join(changed(3, token[:len(token)-1])), "not a whole token", "copy it again")
	refused(t, stranger.join(changed(3, token[:len(token)-32]+strings.Repeat("0", 32))), "not of the cluster that the token is for", "check the address")
	refused(t, stranger.join(changed(1, servers[1].Host+":7400")), "authority is not on the host of nn2", "use the address")
	refused(t, stranger.steadfs(append(line, "--name", signer.Host)...), "already has a certificate", "choose another name")
	refused(t, servers[1].join(line), "join replaces nothing", "member add")
	stranger.join(line).OK() // no refusal has used it up
	refused(t, j.host(21).join(line), "used or has expired", "token create")
	_, err := os.Stat(filepath.Join(stranger.Dir, credentials.BundleDir, "token.key"))
	t.Expect("roles", err != nil, "a client was given the nodes' key")
}
