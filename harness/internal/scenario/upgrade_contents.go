package scenario

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// tree is a directory with files of every kind and size, which must outlive an upgrade.
type tree struct {
	t       *rig.T
	files   *collection
	listing string
}

func plantTree(t *rig.T, c *rig.Cluster) *tree {
	tr, dir := &tree{t: t, files: newCollection(t, c)}, c.Mount.Path("tree")
	t.Must(os.MkdirAll(dir+"/replicated", 0o755))
	c.Steadfs("ec", "-setPolicy", "-path", "/tree/replicated", "-policy", "replication").OK()
	tr.files.writeBoundaries("tree/size-")
	tr.files.write("tree/large", 20<<20)
	tr.files.write("tree/replicated/file", 1<<20)
	t.Must(unix.Mknod(dir+"/socket", unix.S_IFSOCK|0o600, 0))
	t.Shell(`cd "$1"; mkdir -m 1777 shared; mkdir -p dir/below; echo inline >dir/inline; head -c 20000 large >dir/small
		ln dir/small hard; ln -s dir/inline soft; mkfifo pipe; : >setuid; chmod 4755 setuid
		[ "$(id -u)" != 0 ] || { mknod character c 1 3; mknod block b 7 0; chown 12:34 hard; }
		echo bytes >"$(printf 'odd \377\nname')"; touch -d 2001-02-03T04:05:06.789Z dir/inline
		head -c 2M large >patched; dd if=dir/small of=patched bs=9000 seek=7 conv=notrunc status=none
		truncate -s 3M sparse; echo end >>sparse; cp large copy; truncate -s 1000001 copy
		setfattr -n user.small -v kept large; setfattr -n user.long -v "$(seq 2000)" dir
		setfacl -m u:12:rw,g:34:r patched; setfacl -m d:u:12:rwx shared; echo inherits >shared/file`, dir).OK()
	tr.listing = tr.list(c.Mount)
	return tr
}

func (tr *tree) list(mount *rig.Node) string {
	return tr.t.Shell(`cd "$1"; each() { what=$1; shift; find . $what -print0 | LC_ALL=C sort -z | xargs -0 "$@"; }
		each -true stat -c '%N inode=%i %A links=%h owner=%u:%g size=%s device=%t:%T mtime=%.9Y'
		each '-type f' cksum
		each -true getfattr -h -d -m - -e base64`, mount.Path("tree")).OK().Stdout
}

func (tr *tree) verify(mount *rig.Node) {
	tr.files.verifyThrough(mount)
	now := tr.list(mount)
	tr.t.Expect("same-files", now == tr.listing, "%s lists\n%s\nand the tree was\n%s", mount.Name, now, tr.listing)
}

// lockKinds take a lock without waiting: F_RDLCK, F_WRLCK or F_UNLCK.
var lockKinds = map[string]func(f *os.File, how int16) error{
	"flock": func(f *os.File, how int16) error {
		return unix.Flock(int(f.Fd()), unix.LOCK_NB|map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[how])
	},
	"posix": func(f *os.File, how int16) error {
		return unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: how, Start: 10, Len: 100})
	},
	"ofd": func(f *os.File, how int16) error {
		return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: how, Start: 10, Len: 100})
	},
}

type heldLock struct {
	name string
	file *os.File
	how  int16
	set  func(f *os.File, how int16) error
}

// handles is what one mount keeps open through an upgrade.
type handles struct {
	t     *rig.T
	locks []heldLock
	// removed has no name, and the first removedSize bytes of removedPattern.
	removed *os.File
}

const (
	removedPattern = rig.Pattern(99)
	removedSize    = 1 << 20
)

func openHandles(t *rig.T, mount *rig.Node) *handles {
	h := &handles{t: t, removed: holdOpen(t, mount.Path("removed"), removedPattern.Bytes(0, removedSize), true)}
	t.Must(os.Remove(mount.Path("removed")))
	for kind, set := range lockKinds {
		for _, how := range []int16{unix.F_RDLCK, unix.F_WRLCK} {
			name := fmt.Sprintf("%s-%s-%d", mount.Name, kind, how)
			l := heldLock{name, holdOpen(t, mount.Path(name), nil, true), how, set}
			t.Must(set(l.file, how))
			h.locks = append(h.locks, l)
		}
	}
	return h
}

// granted reports whether another mount can have a lock on the same file.
func (h *handles) granted(l heldLock, other *rig.Node, how int16) bool {
	f, err := os.OpenFile(other.Path(l.name), os.O_RDWR, 0)
	h.t.Must(err)
	defer func() { h.t.Must(f.Close()) }()
	if err = l.set(f, how); errors.Is(err, unix.EAGAIN) {
		return false
	}
	h.t.Must(errors.Join(err, l.set(f, unix.F_UNLCK)))
	return true
}

func (h *handles) checkExclude(other *rig.Node) {
	for _, l := range h.locks {
		reads, writes := h.granted(l, other, unix.F_RDLCK), h.granted(l, other, unix.F_WRLCK)
		h.t.Expect("locks-exclude", !writes && reads == (l.how == unix.F_RDLCK), "beside %s, %s got a read lock: %t, and a write lock: %t", l.name, other.Name, reads, writes)
	}
}

// finish uses each handle once more, and lets go of it.
func (h *handles) finish(other *rig.Node) {
	t := h.t
	for i, l := range h.locks {
		_, err := l.file.WriteString("not fenced")
		t.Check("no-errors", errors.Join(err, l.file.Sync()))
		if i%2 == 0 { // the others go with their descriptors
			t.Check("no-errors", l.set(l.file, unix.F_UNLCK))
			t.Expect("locks-release", h.granted(l, other, unix.F_WRLCK), "%s is still locked after its unlock", l.name)
		}
		t.Check("no-errors", l.file.Close())
		t.Await(l.name+" to be free", func() bool { return h.granted(l, other, unix.F_WRLCK) })
	}
	_, err := h.removed.Write(removedPattern.Bytes(removedSize, removedSize))
	t.Check("no-errors", errors.Join(err, h.removed.Sync(), unix.Fadvise(int(h.removed.Fd()), 0, 0, unix.FADV_DONTNEED)))
	t.Check("right-bytes", removedPattern.VerifyFile(fmt.Sprint("/proc/self/fd/", h.removed.Fd()), 2*removedSize))
	t.Check("no-errors", h.removed.Close())
}
