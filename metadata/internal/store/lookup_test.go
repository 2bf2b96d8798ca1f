package store_test

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// The namespace is that of the scenario scale-files: directories of a thousand
// files, a hundred or so of which are filled at once.
const (
	filesInDir = 1000
	dirsAtOnce = 100
	// firstDir is above every file's inode number.
	firstDir = 1 << 24
)

func check(b *testing.B, err error) {
	if b.Helper(); err != nil {
		b.Fatal(err)
	}
}

// usage covers the whole process, so Pebble's compactions count too.
func usage(b *testing.B) (u syscall.Rusage) {
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return u
}

func fileName(i int) []byte { return fmt.Append(nil, "name-", i) }

func inodeOf(dir, i int) uint64 {
	return uint64(1 + (dir/dirsAtOnce*filesInDir+i)*dirsAtOnce + dir%dirsAtOnce)
}

func fill(b *testing.B, s *store.Store, files int) {
	for first := 0; first < files/filesInDir; first += dirsAtOnce {
		for i := range filesInDir {
			record := new(store.Record)
			for dir := first; dir < first+dirsAtOnce; dir++ {
				now, number, parent := time.Now(), inodeOf(dir, i), uint64(firstDir+dir)
				at := &wire.Time{Seconds: now.Unix(), Nanos: uint32(now.Nanosecond())}
				attr := &wire.Attr{Inode: number, Mode: 0o100644, Links: 1, Atime: at, Mtime: at, Ctime: at, Btime: at, Version: number, ContentVersion: number}
				value, err := proto.Marshal(&state.Inode{Attr: attr, Parent: parent, Name: fileName(i)})
				check(b, err)
				entry := append(binary.BigEndian.AppendUint64([]byte{byte(state.EntryTable)}, parent), fileName(i)...)
				record.Writes = append(record.Writes,
					&store.Write{Key: binary.BigEndian.AppendUint64([]byte{'i'}, number), Value: value},
					&store.Write{Key: entry, Value: binary.BigEndian.AppendUint64(nil, number)})
			}
			data, err := proto.Marshal(record)
			check(b, err)
			check(b, s.Apply([]journal.Record{{Txid: s.Applied() + 1, Data: data}}, nil))
		}
	}
	check(b, s.Checkpoint(b.Context()))
}

// BenchmarkLookup looks up random files in a store that has just been opened, as after
// a failover. Filling takes a minute: STEADFS_STORES names a directory that keeps the stores.
func BenchmarkLookup(b *testing.B) {
	for _, files := range []int{100_000, 10_000_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			var reads atomic.Int64
			fs := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == errorfs.OpFileReadAt {
					reads.Add(1)
				}
				return nil
			}))
			dir := filepath.Join(cmp.Or(os.Getenv("STEADFS_STORES"), b.TempDir()), fmt.Sprint(files))
			check(b, os.MkdirAll(dir, 0o700))
			s, err := store.Open(fs, dir, slog.New(slog.DiscardHandler), nil)
			check(b, err)
			defer func() { check(b, s.Close()) }()
			if s.Applied() == 0 {
				fill(b, s, files)
				check(b, s.Reopen())
			}
			var took []time.Duration
			dice := rand.New(rand.NewPCG(1, 1))
			reads.Store(0)
			before := usage(b)
			for b.Loop() {
				dir, i, began := dice.IntN(files/filesInDir), dice.IntN(filesInDir), time.Now()
				view, err := s.View()
				check(b, err)
				txid := view.Txid()
				attr, err := state.View{Reader: view}.Lookup(&wire.LookupRequest{Parent: uint64(firstDir + dir), Name: fileName(i)})
				if view.Close(); txid == 0 || attr.GetInode() != inodeOf(dir, i) {
					b.Fatalf("file %d of directory %d is %v: %v", i, dir, attr, err)
				}
				took = append(took, time.Since(began))
			}
			after := usage(b)
			busy := after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()
			b.ReportMetric(float64(busy)/float64(len(took)), "cpu-ns/op")
			b.ReportMetric(float64(after.Minflt-before.Minflt)/float64(len(took)), "faults/op")
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)/2]), "median-ns")
			b.ReportMetric(float64(reads.Load())/float64(len(took)), "reads/op")
		})
	}
}
