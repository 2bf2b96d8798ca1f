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
	for range cap(stages) {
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
	expect := func(err error) {
		t.Helper()
		got, unread := os.ReadFile(path) // which leaves the last page in the kernel's cache
		if err := errors.Join(err, unread); err != nil {
			t.Fatal(err)
		}
		if rest, ok := bytes.CutPrefix(got, want); !ok || len(rest) >= 4096 || len(bytes.Trim(rest, "\x00")) > 0 {
			t.Fatalf("after %d bytes the file has %d, or others", len(want), len(got))
		}
	}
	for _, size := range []int{4100, 0, 1, 4091, 4096, 64 * 4100, 5 << 20, 3} {
		p := make([]byte, size)
		_, _ = random.Read(p) // it cannot fail
		want = append(want, p...)
		expect(s.Append(p))
	}
	expect(s.End())
	want[1]++
	_, err = f.WriteAt(want[1:2], 1)
	expect(errors.Join(err, f.Close()))
}
