// Package meter counts the active NameNode's recent work by client, user, method and directory.
//
// It keeps one slice of counts for each of the last few seconds. Every table of a slice has
// a bound, past which newcomers are counted together for the rest of that second; whoever
// is busy comes early, and so is told apart. Counting reads no store and starts nothing.
//
// Meter.mu is a leaf.
package meter

import (
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// window is how many whole seconds a reading covers, beside the present one.
	window = 5
	// maxKeys bounds each table of a slice.
	maxKeys = 1024
	// placesKept is how many files' directories are remembered.
	placesKept = 1 << 14
)

// Client is a session, or else the certificate of callers that have none.
type Client struct {
	Session     ids.Session
	Certificate string
}

// User is a uid, if the client gave one.
type User struct {
	UID   uint32
	Known bool
}

// UserOf reads an optional field.
func UserOf(uid *uint32) User {
	if uid == nil {
		return User{}
	}
	return User{*uid, true}
}

// Tally is wire.Tally, as a value.
type Tally struct {
	Calls, Read, Written uint64
	Total, Slowest       time.Duration
}

// Add takes in another tally.
func (t *Tally) Add(o Tally) {
	*t = Tally{t.Calls + o.Calls, t.Read + o.Read, t.Written + o.Written, t.Total + o.Total, max(t.Slowest, o.Slowest)}
}

// Work is one call, or some bytes that a client has reported.
type Work struct {
	Client Client
	User   User
	// Method is empty for bytes.
	Method  string
	Changes bool
	// Dir is where it was done, if the call says. Inode is what it was done to, or found.
	Dir, Inode    ids.Inode
	Took          time.Duration
	Read, Written uint64
}

// Table has tallies by key. The zero key stands for all that was not told apart.
type Table[Key comparable] map[Key]*Tally

// Add counts under a key.
func (t Table[Key]) Add(key Key, more Tally) {
	if t[key] == nil {
		t[key] = new(Tally)
	}
	t[key].Add(more)
}

func (t Table[Key]) addBounded(key Key, more Tally) {
	if own := t[key]; own != nil {
		own.Add(more)
		return
	}
	if len(t) >= maxKeys {
		key = *new(Key)
	}
	t.Add(key, more)
}

func (t Table[Key]) merge(other Table[Key]) {
	for key, more := range other {
		t.Add(key, *more)
	}
}

// Counts is the work of some time.
type Counts struct {
	Total   Tally
	Clients Table[Client]
	Users   Table[User]
	Methods Table[string]
	// Work is in Dirs, or else in Inodes if its directory has yet to be looked up.
	Dirs, Inodes Table[ids.Inode]
}

func newCounts() Counts {
	return Counts{Clients: Table[Client]{}, Users: Table[User]{}, Methods: Table[string]{}, Dirs: Table[ids.Inode]{}, Inodes: Table[ids.Inode]{}}
}

type slice struct {
	Counts
	second time.Duration
}

type histogram struct {
	counts [len(wire.LatencyBounds) + 1]uint64
	total  time.Duration
}

func (h *histogram) add(took time.Duration) {
	i, _ := slices.BinarySearch(wire.LatencyBounds[:], took)
	h.counts[i]++
	h.total += took
}

// Meter is safe for concurrent use.
type Meter struct {
	began time.Time

	mu             sync.Mutex
	slices         [window + 1]slice
	reads, changes histogram
	// places has the directories of files that calls have lately found or made, by inode modulo its size.
	places [placesKept]struct{ inode, dir ids.Inode }
}

// New returns a meter that has counted nothing.
func New() *Meter { return &Meter{began: time.Now()} }

// Count notes work that has ended at now.
func (m *Meter) Count(now time.Time, w Work) {
	second, t := now.Sub(m.began)/time.Second, Tally{Read: w.Read, Written: w.Written}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.slices[second%(window+1)]
	if s.second < second || s.Clients == nil {
		*s = slice{newCounts(), second}
	}
	if w.Method != "" {
		t.Calls, t.Total, t.Slowest = 1, w.Took, w.Took
		s.Methods.addBounded(w.Method, t)
		if w.Changes {
			m.changes.add(w.Took)
		} else {
			m.reads.add(w.Took)
		}
	}
	s.Total.Add(t)
	s.Clients.addBounded(w.Client, t)
	s.Users.addBounded(w.User, t)
	switch place := &m.places[w.Inode%placesKept]; {
	case w.Dir != 0:
		if s.Dirs.addBounded(w.Dir, t); w.Inode != 0 {
			place.inode, place.dir = w.Inode, w.Dir
		}
	case place.inode == w.Inode:
		s.Dirs.addBounded(place.dir, t)
	default:
		s.Inodes.addBounded(w.Inode, t)
	}
}

// Recent returns the latest work, and how long that took to come in.
func (m *Meter) Recent(now time.Time) (Counts, time.Duration) {
	age := now.Sub(m.began)
	first, sum := max(age/time.Second-window, 0), newCounts()
	for i := range m.slices {
		m.mu.Lock() // for one slice at a time, as calls wait meanwhile
		if s := &m.slices[i]; s.second >= first {
			sum.Total.Add(s.Total)
			sum.Clients.merge(s.Clients)
			sum.Users.merge(s.Users)
			sum.Methods.merge(s.Methods)
			sum.Dirs.merge(s.Dirs)
			sum.Inodes.merge(s.Inodes)
		}
		m.mu.Unlock()
	}
	return sum, age - time.Duration(int64(first))*time.Second
}

// Latency returns how long all the calls so far took.
func (m *Meter) Latency() (reads, changes *wire.Latency) {
	m.mu.Lock()
	defer m.mu.Unlock()
	read := func(h histogram) *wire.Latency { return &wire.Latency{Counts: h.counts[:], TotalNanos: int64(h.total)} }
	return read(m.reads), read(m.changes)
}
