package store

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/steadfs/steadfs/internal/base/doze"
)

const (
	memTableSize = 32 << 20
	memTables    = 4
	// Pebble charges memtables to the cache.
	cacheSize = 128<<20 + memTables*memTableSize
	// A lookup that misses the cache reads, checks and decompresses two whole blocks.
	// Smaller ones than these would cost much more disk and index.
	blockSize      = 2 << 10
	indexBlockSize = 4 << 10
)

// BulkKey is the first byte of the keys whose values are large and seldom change. They get tables
// of their own, or each compaction of the short-lived keys around them would write them again.
const BulkKey = 'e'

// database is one Pebble instance, which stays open while it has users.
type database struct {
	*pebble.DB
	*condition
	users     sync.WaitGroup
	snapshots snapshots
	backlog   backlog

	// flushed, unless nil, is closed when the flush of the records up to flushing
	// is done. They belong to the one caller of flush.
	flushed  <-chan struct{}
	flushing uint64
	// afterDamage counts the bytes applied since damage was found.
	afterDamage int
}

func newOptions(fs vfs.FS) *pebble.Options {
	options := &pebble.Options{
		FS:                          fs,
		DisableWAL:                  true,
		FormatMajorVersion:          pebble.FormatTableFormatV6,
		CacheSize:                   cacheSize,
		MemTableSize:                memTableSize,
		MemTableStopWritesThreshold: memTables,
		L0StopWritesThreshold:       64,
	}
	options.Experimental.CompactionScheduler = newScheduler()
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.Levels[0].BlockSize, options.Levels[0].IndexBlockSize = blockSize, indexBlockSize
	options.Experimental.SpanPolicyFunc = pebble.MakeStaticSpanPolicyFunc(bytes.Compare, pebble.KeyRange{Start: []byte{BulkKey}, End: []byte{BulkKey + 1}}, pebble.SpanPolicy{})
	return options
}

func (s *Store) openPebble(name string, readOnly bool) (db *database, err error) {
	db = &database{condition: &condition{log: s.log}}
	log := &pebbleLog{log: s.log}
	options := newOptions(watchedFS{s.fs, db.condition})
	options.ReadOnly, options.Logger = readOnly, log
	options.EventListener = &pebble.EventListener{
		BackgroundError: db.backgroundFailed,
		CompactionBegin: func(pebble.CompactionInfo) { doze.Forewarn() },
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			db.setDamage(damaged(info.Path, info.Details))
			db.backOff()
		},
	}
	db.backlog.watch(options.EventListener)
	defer catch(&err)
	defer log.opened.Store(true)
	doze.Rouse() // Pebble shards its caches by the number of processors
	db.DB, err = pebble.Open(s.path(name), options)
	return db, err
}

// catch turns a panic, which is how Pebble answers some files, into an error.
func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case error:
		*err = cause
	default:
		*err = fmt.Errorf("%v", cause)
	}
}

// flush writes out the memtables, which hold the records up to txid, and returns
// the last record that is durable. If it fails, Pebble goes on trying and the next
// call waits for that same flush: each new one would use up a memtable.
func (db *database) flush(ctx context.Context, txid uint64) (durable uint64, err error) {
	if db.flushed == nil {
		if db.flushed, err = db.AsyncFlush(); err != nil {
			return 0, err
		}
		db.flushing = txid
	}
	for err == nil {
		select {
		case <-db.flushed:
			db.flushed = nil
			return db.flushing, nil
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(failureMemory):
			err = db.problem()
		}
	}
	return 0, err
}

type pebbleLog struct {
	log    *slog.Logger
	opened atomic.Bool
}

func (l *pebbleLog) Infof(format string, args ...any) {
	l.log.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (l *pebbleLog) Errorf(format string, args ...any) {
	l.log.Error("pebble", "message", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble no longer knows what its manifest holds. Damage
// does not come this way, but a manifest that cannot be written does.
func (l *pebbleLog) Fatalf(format string, args ...any) {
	if !l.opened.Load() {
		panic(fmt.Errorf(format, args...))
	}
	l.log.Error("the NameNode must restart; check its disk, and leave its directory as it is", "cause", fmt.Sprintf(format, args...))
	os.Exit(1)
}
