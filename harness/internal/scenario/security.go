package scenario

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// The refusals of docs/security.md.
func init() {
	register(rig.Scenario{
		Name:  "security-roles",
		Story: "A client cannot call the journal, failover or admin services, act for another's session, or touch a block without its token; a read-only one cannot write.",
		CI:    true, Run: securityRoles,
	}, rig.Scenario{
		Name:  "security-certificates",
		Story: "Under a writer, tokens expire, certificates are renewed and the old ones revoked with no error; a revoked client is shut out, also by a node that was down.",
		Run:   securityCertificates,
	})
}

// holder is a host that has the cluster's config file and a bundle of its own.
type holder struct {
	t    *rig.T
	dir  string
	cfg  *config.Config
	name string
}

// newHolder sets one up as an operator would. flags are for `steadfs cert issue`.
func newHolder(t *rig.T, c *rig.Cluster, name string, flags ...string) holder {
	h := holder{t: t, dir: t.NewDir(name), name: name}
	c.Steadfs(append([]string{"cert", "issue", name, "--out", h.bundle()}, flags...)...).OK()
	t.Run("cp", c.ConfigPath(), h.configPath()).OK()
	var err error
	h.cfg, err = config.Load(h.configPath())
	t.Must(err)
	return h
}

func (h holder) bundle() string         { return filepath.Join(h.dir, credentials.BundleDir) }
func (h holder) configPath() string     { return filepath.Join(h.dir, local.ConfigFile) }
func (h holder) endpoint() rpc.Endpoint { return h.cfg.Endpoint(rpc.TCP{}) }

func (h holder) mount(c *rig.Cluster, flags ...string) *rig.Node {
	return c.AddMount(append(flags, "--config", h.configPath())...)
}

func (h holder) steadfs(args ...string) rig.Output {
	return h.t.Steadfs(append(args, "--config", h.configPath())...)
}

// call sends an empty request to one daemon, on a new connection.
func (h holder) call(n *rig.Node, method string) error {
	conn := h.endpoint().Client(n.Address)
	defer conn.Close()
	return conn.Call(h.t.Soon(), method, new(wire.Empty), new(wire.Empty))
}

func expectError(t *rig.T, checker, what string, got, want error) {
	t.Expect(checker, errors.Is(got, want), "%s gave %v, not %v", what, got, want)
}

const secretSize = 1 << 20

func securityRoles(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: withoutCompaction})
	t.Must(rig.Pattern(t.Seed).WriteFile(c.Mount.Path("file"), secretSize))
	alice, bob := newHolder(t, c, "alice"), newHolder(t, c, "bob")
	refuseServices(t, c, alice, newHolder(t, c, "operator", "--role", "admin"))
	refuseWrites(t, c, newHolder(t, c, "reader", "--role", "read-only"))

	own, other := nameservice.Connect(alice.cfg, rpc.TCP{}), nameservice.Connect(bob.cfg, rpc.TCP{})
	defer own.Close()
	defer other.Close()
	session, err := wire.OpenSession.Call(t.Soon(), own, new(wire.SessionInfo))
	t.Must(err)
	file, err := wire.Lookup.Call(t.Soon(), own, &wire.LookupRequest{Parent: uint64(ids.Root), Name: []byte("file")})
	t.Must(err)
	extents, err := wire.GetExtents.Call(t.Soon(), own, &wire.ExtentsRequest{Inode: file.Inode})
	t.Must(err)
	refuseSession(t, other, session.Session)

	victim := c.Active()
	victim.Kill()
	c.AwaitFailover(victim)
	refuseSession(t, other, session.Session)
	fresh, err := wire.Allocate.Call(t.Soon(), own, &wire.AllocateRequest{Call: &wire.Call{Session: session.Session, Sequence: 1}})
	t.Must(err)
	refuseBlocks(t, alice, bob, extents, fresh)
	_, err = wire.CloseSession.Call(t.Soon(), own, &wire.SessionRequest{Call: &wire.Call{Session: session.Session, Sequence: 2}})
	t.Must(err)
	c.Heal()
	c.CheckSound()
}

func refuseServices(t *rig.T, c *rig.Cluster, client, admin holder) {
	t.Step("calling services with too low a role")
	active, journal := c.Active(), c.JournalNodes()[0]
	for n, methods := range map[*rig.Node][]string{
		journal:          {"Journal.State", "Journal.Read", "Journal.Promise"},
		c.ZKFC(active):   {"ZKFC.Failover"},
		c.DataNodes()[0]: {rpc.Revoke.Name},
		active: {
			wire.Transition.Name, wire.Evict.Name, wire.OpenFiles.Name, wire.RecoverLease.Name, wire.SetSafeMode.Name,
			wire.Drain.Name, wire.Rebalance.Name, wire.SetPolicy.Name, wire.Fsck.Name, wire.References.Name, wire.GetToken.Name,
			wire.Audit.Name, wire.ReadImage.Name, wire.GetWork.Name, wire.Swap.Name, wire.Heartbeat.Name,
		},
	} {
		for _, method := range methods {
			expectError(t, "roles", "a client's "+method, client.call(n, method), errs.Denied)
		}
	}
	expectError(t, "roles", "an admin's promise", admin.call(journal, "Journal.Promise"), errs.Denied)
	expectError(t, "roles", "an admin's heartbeat", admin.call(active, wire.Heartbeat.Name), errs.Denied)
	_, err := admin.endpoint().Dial(t.Soon(), journal.Address, "Journal.Append")
	expectError(t, "roles", "an admin's append", err, errs.Denied)

	refused(t, client.steadfs("fsck"), "has the role client", "use other credentials")
	t.Check("roles", errors.Join(client.steadfs("status").Err(), admin.steadfs("fsck", "--verify").Err()))
}

func refuseWrites(t *rig.T, c *rig.Cluster, reader holder) {
	t.Step("writing with a read-only certificate")
	m := reader.mount(c)
	path := m.Path("file")
	for what, err := range map[string]error{
		"create": os.WriteFile(m.Path("new"), nil, 0o644), "write": os.WriteFile(path, []byte("x"), 0), "truncate": os.Truncate(path, 1),
		"remove": syscall.Unlink(path), "rename": os.Rename(path, m.Path("new")), "link": os.Link(path, m.Path("new")),
		"chmod": os.Chmod(path, 0o600), "setxattr": unix.Setxattr(path, "user.key", nil, 0),
	} {
		expectError(t, "read-only", what, err, syscall.EROFS)
	}
	f := openFile(t, path, os.O_RDONLY)
	expectError(t, "read-only", "a write lock", unix.Flock(int(f.Fd()), unix.LOCK_EX), syscall.EROFS)
	t.Check("read-only", errors.Join(unix.Flock(int(f.Fd()), unix.LOCK_SH), f.Close(), rig.Pattern(t.Seed).VerifyFile(path, secretSize)))
	m.Stop()
}

func refuseSession(t *rig.T, stranger rpc.Caller, session uint64) {
	t.Step("acting for another's session")
	call := &wire.Call{Session: session, Sequence: 1}
	for method, request := range map[string]proto.Message{
		wire.Renew.Name:        &wire.RenewRequest{Session: session},
		wire.AwaitLease.Name:   &wire.AwaitLeaseRequest{Session: session},
		wire.AwaitLock.Name:    &wire.LockQuery{Lock: &wire.Lock{Session: session}},
		wire.Create.Name:       &wire.CreateRequest{Call: call, Parent: uint64(ids.Root), Name: []byte("forged"), Mode: syscall.S_IFREG},
		wire.Allocate.Name:     &wire.AllocateRequest{Call: call},
		wire.Commit.Name:       &wire.CommitRequest{Call: call},
		wire.CloseSession.Name: &wire.SessionRequest{Call: call},
	} {
		err := stranger.Call(t.Soon(), method, request, new(wire.Empty))
		t.Expect("sessions", err != nil && strings.Contains(err.Error(), "was not opened by"), "%s gave %v", method, err)
	}
}

// refuseBlocks takes what the owner was told of a file before a failover, and a new block of its own.
func refuseBlocks(t *rig.T, owner, other holder, file *wire.ExtentsReply, fresh *wire.Block) {
	t.Step("using blocks with and without their tokens")
	first := file.Extents[0]
	block := file.Blocks[slices.IndexFunc(file.Blocks, func(b *wire.Block) bool { return b.Id == first.Block })]
	withToken := func(b *wire.Block, token []byte) *wire.Block {
		b = proto.CloneOf(b)
		b.Token = token
		return b
	}
	got, quiet := make([]byte, 4096), slog.New(slog.DiscardHandler)
	read := func(h holder, b *wire.Block) error {
		client := blocks.NewClient(h.endpoint(), quiet)
		defer client.Close()
		return client.Read(t.Soon(), b, first.BlockOffset, got)
	}
	write := func(h holder, b *wire.Block) error {
		client := blocks.NewClient(h.endpoint(), quiet)
		defer client.Close()
		w := client.Write(b)
		defer w.Close()
		_, err := w.Append(t.Soon(), [][]byte{make([]byte, b.Layout.Value().StripeSize())}, true)
		return err
	}
	for what, err := range map[string]error{
		"a read with no token":              read(owner, withToken(block, nil)),
		"a read with another block's token": read(owner, withToken(block, fresh.Token)),
		"a read with another's token":       read(other, block),
		"a write with no token":             write(owner, withToken(fresh, nil)),
		"a write with another's token":      write(other, fresh),
	} {
		t.Expect("tokens", err != nil && strings.Contains(err.Error(), "has no token"), "%s gave %v", what, err)
	}
	expectError(t, "tokens", "a write with a token to read", write(owner, &wire.Block{
		Id: block.Id, Layout: block.Layout, Generation: block.Generation, Shards: block.Shards, Token: block.Token,
	}), errs.Denied)
	t.Check("tokens-survive-failover", errors.Join(read(owner, block), write(owner, fresh)))
	t.Expect("tokens-survive-failover", bytes.Equal(got, rig.Pattern(t.Seed).Bytes(first.Offset, len(got))), "the block has other bytes")
}

func securityCertificates(t *rig.T) {
	const tokenLifetime = time.Second
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) { cfg.Security.TokenLifetime.Duration = tokenLifetime }})
	laptop, lost := newHolder(t, c, "laptop"), newHolder(t, c, "lost")
	mount, lostMount := laptop.mount(c), lost.mount(c, "--timeout", "1s")
	t.Must(rig.Pattern(t.Seed).WriteFile(c.Mount.Path("old"), secretSize))
	old, opened := openFile(t, mount.Path("old"), os.O_RDONLY), time.Now()
	writer := t.StartWriter(mount.Dir, "file")

	t.Step("renewing the daemons' and the writer's certificates, and revoking the old ones")
	for name, dir := range map[string]string{"local": c.Config.Security.Credentials, laptop.name: laptop.bundle()} {
		c.Steadfs("cert", "renew", name, "--out", dir).OK()
		c.Steadfs("cert", "revoke", name, "--superseded").OK()
		writer.AwaitProgress()
	}
	t.Measure("the writer's longest pause", float64(writer.TakeStall().Milliseconds()), "ms")
	t.Check("no-errors", writer.Stop())

	t.Sleep(tokenLifetime - time.Since(opened))
	got := make([]byte, secretSize)
	_, err := old.ReadAt(got, 0)
	t.Expect("tokens-renewed", bytes.Equal(got, rig.Pattern(t.Seed).Bytes(0, secretSize)), "a file opened a token's life ago reads wrong: %v", err)
	t.Must(old.Close())

	t.Step("revoking a client while a DataNode is down")
	away := c.DataNodes()[0]
	away.Stop()
	t.Must(os.Mkdir(lostMount.Path("before"), 0o755))
	said := c.Steadfs("cert", "revoke", lost.name).OK().Stdout
	t.Expect("revoked", strings.Contains(said, "will tell "+away.Name), "revoke said %q", said)
	expectError(t, "revoked", "mkdir on the revoked mount", os.Mkdir(lostMount.Path("after"), 0o755), syscall.EIO)
	lostMount.Kill()
	away.Start()
	c.AwaitReady()
	for _, n := range rig.Without(c.Nodes(), c.Nodes(config.RoleMount, rig.RoleZooKeeper)...) {
		expectError(t, "revoked", "a call to "+n.Name, lost.call(n, wire.Status.Name), errs.Untrusted)
	}
	refused(t, lost.steadfs("mount", t.NewDir("mount"), "--wait", "500ms"), "is revoked", "steadfs cert issue")

	refused(t, c.Steadfs("cert", "revoke", "local"), "itself uses that certificate", "--superseded")
	refused(t, c.Steadfs("cert", "revoke", "nobody"), "no such certificate", "steadfs cert list")

	var listed []credentials.Certificate
	c.Steadfs("cert", "list", "--json").JSON(&listed)
	inForce := slices.DeleteFunc(slices.Clone(listed), func(c credentials.Certificate) bool { return c.Revoked })
	t.Expect("listed", len(listed) == 5 && len(inForce) == 2, "cert list gave %+v", listed)
	t.Check("durability", writer.Verify(c.Mount.Dir))
	c.CheckSound()
}
