package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "unseen-appenders",
		Story: "Two mounts cannot see their callers' flags. Racing RWF_APPEND calls lose nothing, even if a server crashes, racing overwrites stay in place, and calls that do not race are never interrupted.",
		Needs: []rig.Need{rig.Root, rig.Program("unshare")}, CI: true,
		Run: unseenAppenders,
	})
}

func unseenAppenders(t *rig.T) {
	const records = 50
	c := t.Cluster(rig.Options{})
	a, unmountA := c.AddUnseeingMount("a")
	b, unmountB := c.AddUnseeingMount("b")
	crash := func() {
		servers := rig.ServersAt(a)
		t.Expect("story", len(servers) == 1, "the mount has the servers %v", servers)
		for _, pid := range servers {
			t.Check("story", syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	var repeats atomic.Int64
	put := func(f *os.File, p []byte, offset int64, flags int) {
		n, err := unix.Pwritev2(int(f.Fd()), [][]byte{p}, offset, flags)
		for ; errors.Is(err, unix.EINTR); repeats.Add(1) {
			n, err = unix.Pwritev2(int(f.Fd()), [][]byte{p}, offset, flags)
		}
		t.Check("no-errors", errors.Join(err, f.Sync()))
		t.Expect("no-errors", n == len(p), "a write of %d bytes took %d", len(p), n)
	}
	record := func(writer, i int) []byte { return fmt.Appendf(nil, "%d %061d\n", writer, i) }
	length := int64(len(record(0, 0)))
	// with has the file open on both mounts for work, and returns what it then holds.
	with := func(name string, mode int, work func([2]*os.File)) string {
		t.Must(os.WriteFile(c.Mount.Path(name), nil, 0o600))
		var files [2]*os.File
		for i, dir := range []string{a, b} {
			f, err := os.OpenFile(dir+"/"+name, mode, 0)
			t.Must(err)
			files[i] = f
		}
		work(files)
		t.Must(errors.Join(files[0].Close(), files[1].Close()))
		content, err := os.ReadFile(c.Mount.Path(name))
		t.Must(err)
		return string(content)
	}
	racing := func(flags int, fault func()) func([2]*os.File) {
		return func(files [2]*os.File) {
			var writing sync.WaitGroup
			for writer, f := range files {
				writing.Go(func() {
					for i := range records {
						if writer == 1 && i == records/2 {
							fault()
						}
						put(f, record(writer, i), int64(i)*length, flags)
					}
				})
			}
			writing.Wait()
		}
	}
	var all []string
	for i := range 2 * records {
		all = append(all, string(record(i/records, i%records)))
	}
	for _, mode := range []int{os.O_WRONLY, os.O_RDWR, os.O_RDWR | syscall.O_DIRECT, os.O_WRONLY | os.O_TRUNC} {
		got := slices.Sorted(strings.Lines(with(fmt.Sprint("appended", mode), mode, racing(unix.RWF_APPEND, crash))))
		t.Expect("durability", slices.Equal(got, all), "%d of %d appended records are there", len(got), len(all))

		got = slices.Collect(strings.Lines(with(fmt.Sprint("overwritten", mode), mode, racing(0, func() {}))))
		placed := len(got) == records
		for i := 0; placed && i < records; i++ {
			placed = got[i] == all[i] || got[i] == all[records+i]
		}
		t.Expect("right-bytes", placed, "racing overwrites left %q", got)
		t.Step("%d calls were repeated", repeats.Swap(0))

		var want bytes.Buffer
		content := with(fmt.Sprint("by-turns", mode), mode, func(files [2]*os.File) {
			for i := range records {
				put(files[i%2], record(0, i), 0, unix.RWF_APPEND)
				put(files[1-i%2], record(1, i), int64(i)*length, 0)
				want.Write(record(1, i))
			}
			// Each goes over what it has added itself, after the other has.
			for _, i := range []int{0, 1} {
				put(files[i], record(0, i), int64(want.Len()), 0)
				put(files[1-i], record(0, i), int64(want.Len()), 0)
				put(files[i], record(1, i), int64(want.Len()), 0)
				want.Write(record(1, i))
			}
		})
		t.Expect("right-bytes", content == want.String(), "writes by turns left %q", content)
		content = with(fmt.Sprint("allocated", mode), mode, func(files [2]*os.File) {
			t.Must(errors.Join(unix.Fallocate(int(files[0].Fd()), 0, 0, length), files[0].Sync()))
			put(files[1], record(1, 0), 0, 0)
			put(files[0], record(0, 0), 0, 0)
		})
		t.Expect("right-bytes", content == all[0], "an allocated file holds %q", content)
		content = with(fmt.Sprint("inherited", mode), mode, func(files [2]*os.File) {
			put(files[0], record(1, 0), 0, 0)
			crash()
			put(files[0], record(0, 0), 0, 0)
		})
		t.Expect("right-bytes", content == all[0], "a file that was open through a crash holds %q", content)
		t.Expect("no-errors", repeats.Load() == 0, "%d calls that did not race were interrupted", repeats.Load())
	}
	for _, mode := range []int{os.O_WRONLY, os.O_RDWR | os.O_TRUNC} {
		content := with(fmt.Sprint("opted-out", mode), mode|os.O_APPEND, func(files [2]*os.File) {
			put(files[0], []byte("abc"), 0, 0)
			put(files[1], []byte("d"), 0, 0)
			put(files[1], []byte("A"), 0, unix.RWF_NOAPPEND)
			put(files[0], []byte("D"), 3, unix.RWF_NOAPPEND)
			put(files[0], []byte("F"), 5, unix.RWF_NOAPPEND)
			put(files[1], []byte("E"), 4, unix.RWF_NOAPPEND)
			put(files[1], []byte("g"), 0, 0)
		})
		t.Expect("right-bytes", content == "AbcDEFg", "calls with RWF_NOAPPEND left %q", content)
	}
	t.Expect("no-errors", repeats.Load() == 0, "%d calls with O_APPEND were interrupted", repeats.Load())
	t.Step("a file's maker opts out at its start, after another mount has written")
	for i := range records {
		name := fmt.Sprint("/made", i)
		f, err := os.OpenFile(a+name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		t.Must(err)
		t.Must(os.WriteFile(b+name, []byte("abc"), 0))
		_, err = f.Stat()
		put(f, []byte("A"), 0, unix.RWF_NOAPPEND)
		t.Must(errors.Join(err, f.Close()))
		content, err := os.ReadFile(b + name)
		t.Expect("right-bytes", string(content) == "Abc", "it holds %q (%v)", content, err)
	}
	t.Step("a descriptor that has opted out goes on doing so through crashes")
	content := with("opted-out-inherited", os.O_WRONLY|os.O_APPEND, func(files [2]*os.File) {
		put(files[0], []byte("abcd"), 0, 0)
		put(files[0], []byte("A"), 0, unix.RWF_NOAPPEND)
		for i, letter := range []byte("BCD") {
			crash()
			put(files[0], []byte{letter}, int64(i+1), unix.RWF_NOAPPEND)
		}
	})
	t.Expect("right-bytes", content == "ABCD", "calls with RWF_NOAPPEND left %q", content)
	t.Step("shells rewrite one file, and repeat no call")
	t.Check("no-errors", t.Run("bash", "-ec", `
		rewrite() { for i in $(seq 100); do { echo "$2"; echo "$2"; echo "$2"; } > "$1/rewritten" 2> "$1/rewritten"; done; }
		rewrite "$0" a & rewrite "$1" bb; wait $!`, a, b).Err())
	t.Step("a shell appends to what it has just written, with write-behind")
	behind, unmountBehind := c.AddUnseeingMount("behind", "--write-behind")
	t.Check("no-errors", t.Run("bash", "-ec", `mkdir "$0/own"; cd "$0/own"
		for i in $(seq 300); do echo a > $i; for ((n = 0; n < i; n++)); do :; done; echo b >> $i; done; sync .
		test "$(cat "$1"/own/* | tr -d '\n')" = "$(printf 'ab%.0s' $(seq 300))"`, behind, c.Mount.Dir).Err())
	unmountBehind()
	unmountA()
	unmountB()
}
