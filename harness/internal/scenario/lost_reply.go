package scenario

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "lost-reply-then-failover",
		Story: "For each kind of mutation the reply is lost after the commit and the active is killed; the call runs once and gets its first result.",
		Run:   lostReplyThenFailover,
	})
}

// replyLoser kills the active between a call's commit and its reply.
type replyLoser struct {
	*rig.T
	c       *rig.Cluster
	journal *rig.Command
}

var journaledCall = regexp.MustCompile(`(?m)^txid \d+ epoch (\d+) \S+ (\w+) (session \d+ call \d+)$`)

// lose runs call, which must make the first mount send a mutation, and returns its
// error. meanwhile, unless nil, runs between the commit and the failover.
func (l replyLoser) lose(mutation string, call func() error, meanwhile func()) (err error) {
	old := l.c.Active()
	settled := fmt.Sprintf("txid %d ", l.c.Status(old).Txid)
	l.Await("the journal to be printed", func() bool { return strings.Contains(l.journal.Stdout(), settled) })
	from := len(l.journal.Stdout())
	called, _ := l.c.WithholdReply(old, l.c.Mount, "NameNode."+mutation)
	returned := l.Go(func() { err = call() })
	l.Await(mutation+" to be committed", func() bool { return called() && strings.Contains(l.journal.Stdout()[from:], "Z "+mutation) })
	if meanwhile != nil {
		meanwhile()
	}
	old.Kill()
	l.c.AwaitFailover(old)
	returned()
	l.c.Heal()
	return err
}

func lostReplyThenFailover(t *rig.T) {
	c := t.Cluster(rig.Options{Network: true, Configure: withoutCompaction})
	l := replyLoser{t, c, t.Start(t.Binary, "admin", "journal", "--follow", "--config", c.ConfigPath())}
	other := c.AddMount("--cache-time", "0")
	l.names(other)
	l.data(other)
	l.swap()
	t.Check("first-result", l.lose("CloseSession", func() error { c.Mount.Stop(); return nil }, nil))

	t.Must(os.Mkdir(other.Path("the-end"), 0o755))
	t.Await("the journal to be printed", func() bool { return strings.Contains(l.journal.Stdout(), "the-end") })
	epochs := map[string]string{}
	for _, m := range journaledCall.FindAllStringSubmatch(l.journal.Stdout(), -1) {
		epoch, mutation, call := m[1], m[2], m[3]
		t.Expect("once-only", epochs[call] == "", "%s of %s ran in epoch %s and in epoch %s", mutation, call, epochs[call], epoch)
		epochs[call] = epoch
	}
	t.Expect("once-only", len(epochs) > 20, "the journal shows only %d calls", len(epochs))
	c.CheckSound()
}

// names covers the calls that would fail, or undo themselves, if they ran twice.
func (l replyLoser) names(other *rig.Node) {
	path := l.c.Mount.Path
	succeeds := func(mutation string, call func() error) { l.Check("first-result", l.lose(mutation, call, nil)) }
	succeeds("Create", func() error { return os.Mkdir(path("dir"), 0o755) })
	l.Must(os.WriteFile(path("a"), []byte("a"), 0o644))
	l.Must(os.WriteFile(path("b"), []byte("b"), 0o644))
	succeeds("Link", func() error { return os.Link(path("a"), path("dir", "link")) })
	succeeds("Rename", func() error {
		return unix.Renameat2(unix.AT_FDCWD, path("a"), unix.AT_FDCWD, path("b"), unix.RENAME_EXCHANGE)
	})
	got, err := os.ReadFile(other.Path("a"))
	l.Expect("once-only", string(got) == "b", "after one exchange, a holds %q (%v)", got, err)
	succeeds("SetXattr", func() error { return unix.Setxattr(path("dir"), "user.key", []byte("value"), unix.XATTR_CREATE) })

	l.Check("first-result", l.lose("SetAttr", func() error { return os.Chmod(path("dir"), 0o700) }, func() { l.Must(os.Chmod(other.Path("dir"), 0o711)) }))
	info, err := os.Stat(other.Path("dir"))
	l.Must(err)
	l.Expect("once-only", info.Mode().Perm() == 0o711, "a chmod ran again over a later one, leaving %v", info.Mode())

	err = l.lose("Remove", func() error { return syscall.Rmdir(path("dir")) }, func() { l.Must(os.Remove(other.Path("dir", "link"))) })
	l.Expect("first-result", errors.Is(err, syscall.ENOTEMPTY), "rmdir gave %v, not the error that it first had", err)
	succeeds("Remove", func() error { return syscall.Rmdir(path("dir")) })
}

func (l replyLoser) data(other *rig.Node) {
	const step = 300 << 10
	path, pattern := l.c.Mount.Path, rig.Pattern(l.Seed)
	succeeds := func(mutation string, call func() error) { l.Check("first-result", l.lose(mutation, call, nil)) }
	l.Must(os.WriteFile(other.Path("log"), nil, 0o644))
	var log *os.File
	var size int64
	grow := func() (err error) {
		if log == nil {
			if log, err = os.OpenFile(path("log"), os.O_RDWR|os.O_APPEND, 0); err != nil {
				return err
			}
		}
		_, err = log.Write(pattern.Bytes(size, step))
		size += step
		return errors.Join(err, log.Sync())
	}
	succeeds("Acquire", func() error {
		f, err := os.OpenFile(path("log"), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = f.Write(pattern.Bytes(0, 1))
		size = 1
		return errors.Join(err, f.Close())
	})
	succeeds("Allocate", grow)
	succeeds("Commit", grow)
	succeeds("SetLock", func() error { return unix.Flock(int(log.Fd()), unix.LOCK_EX|unix.LOCK_NB) })
	// Another mount's write recalls the lease.
	succeeds("Release", func() error { return os.Truncate(other.Path("log"), size) })
	l.Check("once-only", pattern.VerifyFile(other.Path("log"), size))

	clone, err := os.Create(path("clone"))
	l.Must(err)
	succeeds("Clone", func() error {
		_, err := unix.CopyFileRange(int(log.Fd()), new(int64), int(clone.Fd()), nil, int(size), 0)
		return errors.Join(err, clone.Close())
	})
	l.Check("once-only", pattern.VerifyFile(other.Path("clone"), size))
	succeeds("Claim", func() error { return os.Remove(other.Path("log")) })
	l.Check("open-files-carry-on", grow())
	l.Must(log.Close())
}

// swap speaks for the compactor, which would die with the active.
func (l replyLoser) swap() {
	s := l.c.Service
	session, err := wire.OpenSession.Call(l.Soon(), s, &wire.SessionInfo{})
	l.Must(err)
	file, err := wire.Lookup.Call(l.Soon(), s, &wire.LookupRequest{Parent: uint64(ids.Root), Name: []byte("clone")})
	l.Must(err)
	extents, err := wire.GetExtents.Call(l.Soon(), s, &wire.ExtentsRequest{Inode: file.Inode})
	l.Must(err)
	block, err := wire.Allocate.Call(l.Soon(), s, &wire.AllocateRequest{Call: &wire.Call{Session: session.Session, Sequence: 1}})
	l.Must(err)
	request := &wire.SwapRequest{
		Call:  &wire.Call{Session: session.Session, Sequence: 2},
		Moves: []*wire.Move{{From: &wire.Reference{Inode: file.Inode, Extent: extents.Extents[len(extents.Extents)-1]}, Block: block.Id}},
		Ends:  []*wire.BlockEnd{{Block: block.Id, Generation: block.Generation, Length: 8 * block.Layout.Value().StripeSize()}},
	}
	first, err := wire.Swap.Call(l.Soon(), s, request)
	l.Must(err)
	l.c.Active().Kill()
	again, err := wire.Swap.Call(l.Soon(), s, request)
	l.Expect("first-result", first.Moved > 0 && proto.Equal(first, again), "a swap gave %v, and then %v (%v)", first, again, err)
	l.c.Heal()
	l.Must(os.Remove(l.c.Mount.Path("clone"))) // no bytes were copied
	_, err = wire.CloseSession.Call(l.Soon(), s, &wire.SessionRequest{Call: &wire.Call{Session: session.Session, Sequence: 3}})
	l.Must(err)
}
