package store

import (
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

const (
	memTableSize = 32 << 20
	memTables    = 4
	// Pebble charges memtables to the cache.
	cacheSize = 128<<20 + memTables*memTableSize
	// failureMemory is how long a background failure counts against health.
	// Pebble retries by itself and reports only failures.
	failureMemory = 2 * time.Second
	retryPause    = 100 * time.Millisecond
)

func (s *Store) openPebble(name string) (*pebble.DB, error) {
	options := &pebble.Options{
		FS:                          s.fs,
		DisableWAL:                  true,
		FormatMajorVersion:          pebble.FormatTableFormatV6,
		CacheSize:                   cacheSize,
		MemTableSize:                memTableSize,
		MemTableStopWritesThreshold: memTables,
		L0StopWritesThreshold:       64,
		Logger:                      pebbleLog{s.log},
		EventListener:               &pebble.EventListener{BackgroundError: s.backgroundFailed},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	return pebble.Open(s.fs.PathJoin(s.dir, name), options)
}

type health struct {
	mu      sync.Mutex
	failure error
	failed  time.Time
}

func (s *Store) backgroundFailed(err error) {
	if s.Problem() == nil {
		s.log.Error("cannot write the state", "error", err)
	}
	s.health.mu.Lock()
	s.health.failure, s.health.failed = err, time.Now()
	s.health.mu.Unlock()
	time.Sleep(retryPause) // Pebble would retry at once, for ever
}

// Problem is a recent failure to write the state, or nil.
func (s *Store) Problem() error {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	if time.Since(s.health.failed) > failureMemory {
		return nil
	}
	return s.health.failure
}

type pebbleLog struct{ log *slog.Logger }

func (l pebbleLog) Infof(format string, args ...any) {
	l.log.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (l pebbleLog) Errorf(format string, args ...any) {
	l.log.Error("pebble", "message", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble would carry on with a damaged state.
func (l pebbleLog) Fatalf(format string, args ...any) {
	l.log.Error("the state cannot be used; if a restart does not cure it, move the directory away and this NameNode will copy another's",
		"cause", fmt.Sprintf(format, args...))
	os.Exit(1)
}
