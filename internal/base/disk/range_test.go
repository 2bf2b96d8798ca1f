package disk_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/steadfs/steadfs/internal/base/disk"
)

func TestARangeIsSentWholeOrRefusedBeforehand(t *testing.T) {
	content, path := make([]byte, 1<<20), filepath.Join(t.TempDir(), "file")
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	from, to, err := os.Pipe() // it holds much less
	if err = errors.Join(err, os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = from.Close() }()
	f, err := disk.OS{}.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	if _, err := disk.Load(f, 1, int64(len(content))); !errors.Is(err, io.EOF) {
		t.Errorf("a range past the end gives %v", err)
	}
	loaded, err := disk.Load(f, 5, int64(len(content))-10)
	if err != nil {
		t.Fatal(err)
	}
	sent := make(chan error, 1)
	go func() { sent <- errors.Join(loaded.SendTo(to), to.Close()) }()
	got, err := io.ReadAll(from)
	if err = errors.Join(err, <-sent); err != nil || !bytes.Equal(got, content[5:len(content)-5]) {
		t.Errorf("%d other bytes came: %v", len(got), err)
	}
}
