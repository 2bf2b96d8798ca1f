// Package netfault puts a switch between real processes, and breaks its links.
//
// Each process dials through the switch and says who it is, so faults apply to
// pairs of nodes and need no privilege. A blocked link acts as TCP does when its
// packets are dropped: bytes and closes wait, dials hang, all arrive if it heals
// in time, and connections die after rpc's five seconds if it does not.
package netfault

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// giveUp is how long a connection outlives a blocked link.
const giveUp = 5 * time.Second

// Fault is what happens to the bytes that one node sends to another.
type Fault struct {
	Blocked bool
	Delay   time.Duration
	// LoseOneIn, if set, loses one in so many replies. TCP cannot leave a gap,
	// so the connection dies with it. Greetings are spared.
	LoseOneIn int
	// ResendOneIn, if set, loses one in so many packets. Each holds up those behind
	// it for TCP's shortest timeout, and for twice as long if it is lost again.
	ResendOneIn int
	// After, if set, keeps the fault dormant until then.
	After *Trigger
}

// Trigger is pulled by its text going the other way, within one read, and before
// that is delivered.
type Trigger struct {
	Text   string
	pulled atomic.Bool
}

// Pulled reports whether the text has been sent.
func (t *Trigger) Pulled() bool { return t.pulled.Load() }

type link struct{ from, to string }

type rule struct {
	link
	Fault
	since time.Time
}

// Switch relays connections. It is safe for concurrent use.
type Switch struct {
	listener net.Listener
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex
	names   map[string]string // by address
	cluster rpc.Endpoint
	rules   []*rule
	// changed is closed and replaced when rules change.
	changed chan struct{}
	dice    *rand.Rand
}

// NewSwitch listens on loopback. Close it.
func NewSwitch(seed uint64) (*Switch, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Switch{listener: listener, names: map[string]string{}, changed: make(chan struct{}), dice: rand.New(rand.NewPCG(seed, 0))}
	s.life, s.end = context.WithCancel(context.Background())
	s.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.running.Go(func() { s.relay(conn.(*net.TCPConn)) })
		}
	})
	return s, nil
}

// Close drops every connection.
func (s *Switch) Close() {
	s.end()
	_ = s.listener.Close()
	s.running.Wait()
}

// Address is what a node gives to Network.
func (s *Switch) Address() string { return s.listener.Addr().String() }

// Plug says where a node listens, if anywhere. The switch dials no other address.
func (s *Switch) Plug(name, address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if address != "" {
		s.names[address] = name
	}
}

// Trust gives the switch a cluster's credentials, so that triggers see its calls.
func (s *Switch) Trust(cluster rpc.Endpoint) { s.change(func() { s.cluster = cluster }) }

// Break applies f to what each of from sends to each of to, until heal is called.
func (s *Switch) Break(from, to []string, f Fault) (heal func()) {
	var added []*rule
	for _, a := range from {
		for _, b := range to {
			if a != b {
				added = append(added, &rule{link{a, b}, f, time.Now()})
			}
		}
	}
	s.change(func() { s.rules = append(s.rules, added...) })
	return func() {
		s.change(func() { s.rules = slices.DeleteFunc(s.rules, func(r *rule) bool { return slices.Contains(added, r) }) })
	}
}

// Heal ends every fault.
func (s *Switch) Heal() { s.change(func() { s.rules = nil }) }

func (s *Switch) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.announceLocked()
}

func (s *Switch) announceLocked() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// pullTriggers wakes the faults that were waiting for data to cross l.
func (s *Switch) pullTriggers(l link, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.rules {
		if r.After != nil && r.link == (link{l.to, l.from}) && bytes.Contains(data, []byte(r.After.Text)) && !r.After.pulled.Swap(true) {
			r.since = time.Now()
			s.announceLocked()
		}
	}
}

// look combines the rules for a link; since is when it was first blocked.
func (s *Switch) look(l link) (f Fault, since time.Time, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.rules {
		if r.link != l || (r.After != nil && !r.After.Pulled()) {
			continue
		}
		if r.Blocked && !f.Blocked {
			f.Blocked, since = true, r.since
		}
		f.Delay, f.LoseOneIn = max(f.Delay, r.Delay), max(f.LoseOneIn, r.LoseOneIn)
		f.ResendOneIn = max(f.ResendOneIn, r.ResendOneIn)
	}
	return f, since, s.changed
}

// awaitOpen reports whether the link is unblocked before ctx ends.
func (s *Switch) awaitOpen(ctx context.Context, l link) bool {
	for {
		f, _, changed := s.look(l)
		if !f.Blocked {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (s *Switch) relay(client *net.TCPConn) {
	ctx, hangUp := context.WithCancel(s.life)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	var name, address string
	// The dialer sends nothing more until it is answered, so this reads no further.
	if _, err := fmt.Fscanln(io.LimitReader(client, 512), &name, &address); err != nil {
		return
	}
	s.mu.Lock()
	peer, known := s.names[address]
	cluster := s.cluster
	s.mu.Unlock()
	out, back := link{name, peer}, link{peer, name}
	dialling, cancel := context.WithTimeout(ctx, giveUp)
	defer cancel()
	if !s.awaitOpen(dialling, out) || !s.awaitOpen(dialling, back) {
		return
	}
	var server net.Conn
	if known {
		server, _ = rpc.Piped(rpc.TCP{}, rpc.PipeSize).Dial(dialling, address) // a server's first few get pipes
	}
	if server == nil {
		_, _ = client.Write([]byte{refused})
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_, _ = client.Write([]byte{connected}) // carry sees a failure
	c := &circuit{Switch: s, ctx: ctx, hangUp: hangUp, out: out, back: back}
	s.running.Go(func() { c.timeOut(out) })
	s.running.Go(func() { c.timeOut(back) })
	if cluster.Credentials == nil {
		c.join(client, server)
	} else {
		c.intercept(cluster, client, server)
	}
}
