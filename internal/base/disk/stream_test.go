package disk

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func TestAStreamHoldsWhatWasAppendedWhileItIsRead(t *testing.T) {
	t.Run("with a huge page", checkStream)
	for range len(stages) {
		_, giveBack := borrowStage(1)
		defer giveBack()
	}
	t.Run("with none left", checkStream)
}

func checkStream(t *testing.T) {
	path := filepath.Join(t.TempDir(), "stream")
	f, err := OS{}.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	s, random := NewStream(f), rand.NewChaCha8([32]byte{})
	var want []byte
	flushed := 0
	expect := func(err error) {
		t.Helper()
		got, unread := os.ReadFile(path) // which leaves the last page in the kernel's cache
		if err := errors.Join(err, unread); err != nil {
			t.Fatal(err)
		}
		has := len(want)
		if s.Holding() {
			has = max(flushed, len(want)/boundary*boundary)
		}
		if rest, ok := bytes.CutPrefix(got, want[:has]); !ok || len(rest) >= 4096 || len(bytes.Trim(rest, "\x00")) > 0 {
			t.Fatalf("after %d bytes the file has %d, or others", len(want), len(got))
		}
	}
	add := func(size int, flush bool) {
		t.Helper()
		p := make([]byte, size)
		_, _ = random.Read(p) // it cannot fail
		if want = append(want, p...); flush {
			flushed = len(want)
		}
		expect(s.Append(p, flush))
	}
	sizes := []int{4100, 0, 1, 4091, 4096, boundary, 64 * 4100, 3}
	for _, size := range sizes {
		add(size, true)
	}
	for choice := rand.New(random); len(want) < 3<<20; {
		add(sizes[choice.IntN(len(sizes))], choice.IntN(3) == 0)
	}
	add(5<<20, true)
	add(3<<20, false)
	add(boundary-len(want)%boundary, false)
	add(5, false)
	expect(s.End())
	add(0, true) // as when a filesystem refuses a direct write
	add(7, false)
	want[1]++
	_, err = f.WriteAt(want[1:2], 1)
	expect(errors.Join(err, f.Close()))
}
