package disk

import (
	"os"
	"path/filepath"
	"testing"
)

func TestACachedReadIsWholeOrNothing(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err == nil {
		_, err = f.WriteString("abcdef")
	}
	if err != nil {
		t.Fatal(err)
	}
	p := make([]byte, 3)
	if read, _ := ReadCached(f.Fd(), p, 2); read && string(p) != "cde" { // not every filesystem can
		t.Errorf("it read %q", p)
	}
	if read, _ := ReadCached(f.Fd(), p, 4); read {
		t.Error("it read past the end")
	}
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
}
