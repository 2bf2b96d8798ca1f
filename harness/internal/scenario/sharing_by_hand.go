package scenario

import (
	"os"
	"strconv"
	"strings"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "sharing-by-hand",
		Story: "Everyday commands on two mounts, with no pause between them, print what they do on one local disk.",
		Needs: []rig.Need{rig.Root, rig.Program("flock"), rig.Program("python3"), rig.Program("sqlite3")},
		Run:   sharingByHand,
	})
}

// sharingByHand also runs each script with both of its directories the same local one.
func sharingByHand(t *rig.T) {
	const prelude = `A=$1 B=$2; export A B
py() { python3 -c "import ctypes, mmap, os, tarfile; A, B = os.environ['A'], os.environ['B']
$1"; }
`
	c := t.Cluster(rig.Options{})
	other := c.AddMount()
	for i, s := range typedOnTwoMounts {
		name, local := strconv.Itoa(i), t.NewDir("local")
		t.Must(os.Mkdir(c.Mount.Path(name), 0o755))
		for _, dirs := range [][]string{{local, local}, {c.Mount.Path(name), other.Path(name)}} {
			out := t.Shell(prelude+s.script, dirs...)
			got := strings.Join(strings.Fields(out.Stdout), " ")
			t.Expect(s.name, out.Code == 0 && got == s.want, "in %s it printed %q, not %q, and exited with %d: %s", dirs[0], got, s.want, out.Code, out.Stderr)
		}
	}
}

var typedOnTwoMounts = []struct{ name, want, script string }{
	{"renamed-away", "1 2 2 3 3 five", `
echo 1 >$B/ckpt; mv $A/ckpt $A/ckpt.best; echo 2 >$B/ckpt; cat $A/ckpt.best $A/ckpt
flock $A/lock mv $A/ckpt $A/ckpt.best; flock $B/lock sh -c 'echo 3 >$B/ckpt'; cat $A/ckpt.best $A/ckpt
sed -i.bak s/3/4/ $A/ckpt; echo five >$B/ckpt; cat $A/ckpt.bak $A/ckpt`},

	{"removed-and-replaced", "gone new more", `
echo old >$A/log; touch $A/gone; cat $B/log $B/gone >/dev/null
rm $A/gone; echo new >$A/next; mv $A/next $A/log
cat $B/gone 2>/dev/null || echo gone
echo more >>$B/log; sync $B/log; cat $A/log`},

	{"seek-to-the-end", "600", `
touch $A/log; py '
import fcntl
def child(work, dir):
    if (pid := os.fork()) == 0:
        work(os.open(dir + "/log", os.O_RDWR)); os._exit(0)
    return pid
def watch(f):
    while True: os.fstat(f)
def add(f):
    for _ in range(300):
        fcntl.flock(f, fcntl.LOCK_EX); os.lseek(f, 0, os.SEEK_END); os.write(f, b"record\n"); os.fsync(f); fcntl.flock(f, fcntl.LOCK_UN)
watchers = [child(watch, d) for d in (A, B)]
for pid in [child(add, d) for d in (A, B)]: os.waitpid(pid, 0)
for pid in watchers: os.kill(pid, 9); os.waitpid(pid, 0)'
grep -cx record $B/log`},

	{"permissions", "refused refused 600", `
chmod 1777 $A; py '
def refused(work):
    os.seteuid(60001)
    try: work(); print("allowed")
    except PermissionError: print("refused")
    os.seteuid(0)
def make(name, owner):
    open(A + name, "w").close(); os.chown(A + name, owner, owner)
os.chdir(B)
make("/f", 60001); os.stat("f"); make("/g", 60002); os.rename(A + "/g", A + "/f")
refused(lambda: os.unlink("f"))
make("/h", 60001); h = os.open("h", os.O_RDWR); os.fstat(h); os.chown(A + "/h", 60002, 60002)
refused(lambda: os.fchmod(h, 0o777))
os.chmod(A + "/h", 0o4777); os.fstat(h); os.chmod(A + "/h", 0o600)
os.seteuid(60001); os.write(h, b"x"); os.close(h)'
stat -c %a $A/h`},

	{"attributes-and-pages", "ran 100000 new", `
printf '#!/bin/sh\necho ran\n' >$A/run; test ! -x $B/run; chmod +x $A/run; $B/run
py '
open(A + "/grows", "w").close(); os.stat(B + "/grows")
with open(A + "/grows", "w") as f: f.write("x" * 100000)
with tarfile.open(B + "/t.tar", "w") as archive: archive.add(B + "/grows", "grows")'
tar -xOf $A/t.tar | wc -c
echo old >$A/same; touch -d @1000000000 $A/same; cat $B/same >/dev/null
echo new >$A/same; touch -d @1000000000 $A/same; cat $B/same`},

	{"appends", "600 600 aXc", `
touch $A/v $A/r; py '
APPEND, NOAPPEND = 0x10, 0x20
def add(dir, letter):
    v, r = os.open(dir + "/v", os.O_WRONLY | os.O_APPEND), os.open(dir + "/r", os.O_WRONLY)
    for _ in range(300):
        os.writev(v, [bytes(bytearray(letter * 3)) for _ in range(299)] + [b"\n"]); os.pwritev(r, [b"record\n"], 0, APPEND)
    os.close(v); os.close(r)
if (pid := os.fork()) == 0:
    add(B, b"b"); os._exit(0)
add(A, b"a"); os.waitpid(pid, 0)
f = os.open(A + "/n", os.O_WRONLY | os.O_APPEND | os.O_CREAT); os.write(f, b"abc"); os.pwritev(f, [b"X"], 1, NOAPPEND)'
grep -cxE 'a{897}|b{897}' $B/v; grep -cx record $B/r; cat $B/n`},

	{"sqlite-wal", "wal 80 ok", `
sqlite3 $A/db 'pragma journal_mode=wal; create table t(n)'
for dir in $A $B; do
	for i in 1 2 3 4; do
		yes 'insert into t values(1);' | head -10 | sqlite3 -bail -cmd '.timeout 60000' $dir/db
	done &
done
wait; sqlite3 $B/db 'select count(*) from t; pragma integrity_check'`},

	{"follower", "0 0", `
py '
for flags in (0, os.O_APPEND):
    name = A + "/%d" % flags
    w = os.open(name, os.O_WRONLY | os.O_CREAT | flags)
    if (pid := os.fork()) == 0:
        for _ in range(3000): os.write(w, b"xxxxxxx")
        os._exit(0)
    r, got = os.open(name, os.O_RDONLY), b""
    while len(got) < 21000: got += os.read(r, 4096)
    os.waitpid(pid, 0); print(got.count(0), flush=True)'`},

	{"stores-to-a-mapping", "data data 1000000000", `
py '
f = os.open(A + "/m", os.O_RDWR | os.O_CREAT); os.ftruncate(f, 1 << 20)
memory = mmap.mmap(f, 0)
memory[500000:500005] = b"data\n"; os.system("cp $A/m $A/copy")
memory[500000:500005] = b"data\n"; os.system("tar -C $A -Scf $A/m.tar m")
memory[0] = 1; os.utime(A + "/m", (1e9, 1e9)); memory.close()'
tr -d '\0' <$B/copy; tar -xOf $B/m.tar | tr -d '\0'; stat -c %Y $B/m`},

	{"places-handles-and-names", "True mine mine", `
echo mine >$A/../.go-fuse-epoll-hack; mkdir $A/d; (cd $A/d; touch $(seq 10 29)); py '
c = ctypes.CDLL(None)
c.opendir.restype = c.readdir.restype = ctypes.c_void_p; c.telldir.restype = ctypes.c_long
d = ctypes.c_void_p(c.opendir((A + "/d").encode()))
def read(): return ctypes.string_at(c.readdir(d) + 19).decode()
first = [read() for _ in range(12)]; place = ctypes.c_long(c.telldir(d)); following = read()
for name in first:
    if name[0] != ".": os.unlink(A + "/d/" + name)
c.rewinddir(d); read(); c.seekdir(d, place); print(read() == following)
handle = (ctypes.c_uint * 34)(128)
assert c.name_to_handle_at(-100, (A + "/../.go-fuse-epoll-hack").encode(), handle, ctypes.byref(ctypes.c_int()), 0) == 0
print(os.read(c.open_by_handle_at(os.open(B, os.O_RDONLY), handle, os.O_RDONLY), 9).decode())'
cat $B/../.go-fuse-epoll-hack`},
}
