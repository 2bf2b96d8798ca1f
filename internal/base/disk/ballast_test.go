package disk_test

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
)

func TestABallastKeepsRoomFromOthersAndGivesItInSteps(t *testing.T) {
	fs := memdisk.New()
	fs.SetCapacity(1000)
	b, err := disk.NewBallast(fs, "/ballast", 400)
	if err != nil || b.Fill(0) != nil || b.Missing() != 0 {
		t.Fatalf("got %v, with %d missing", err, b.Missing())
	}
	if err := fs.Reserve("/other", 601); !disk.IsFull(err) {
		t.Fatalf("another program took the ballast's room: %v", err)
	}
	if err := fs.Reserve("/other", 600); err != nil {
		t.Fatal(err)
	}
	if err := b.Spend(100, func() error { return fs.Reserve("/own", 150) }); err != nil || b.Missing() != 200 {
		t.Errorf("got %v, with %d missing", err, b.Missing())
	}
	if err := b.Spend(100, func() error { return fs.Reserve("/own", 401) }); !disk.IsFull(err) || b.Missing() != 400 {
		t.Errorf("got %v, with %d missing", err, b.Missing())
	}
	if err := b.Fill(50); err != nil || b.Missing() != 200 {
		t.Errorf("got %v, with %d missing", err, b.Missing())
	}
	if b, err = disk.NewBallast(fs, "/ballast", 400); err != nil || b.Missing() != 200 {
		t.Errorf("after a restart got %v, with %d missing", err, b.Missing())
	}
}

func TestAReserveOccupiesTheRealDisk(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ballast")
	for _, size := range []int64{1 << 20, 4 << 20, 2 << 20} {
		var s syscall.Stat_t
		if err := (disk.OS{}).Reserve(path, size); err != nil {
			t.Fatal(err)
		}
		if err := syscall.Stat(path, &s); err != nil || s.Size != size || s.Blocks*512 < size {
			t.Errorf("reserving %d gave %v, a size of %d and %d sectors", size, err, s.Size, s.Blocks)
		}
	}
}
