package config

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// RosterFile is where a host remembers the roster: in its bundle, which its daemons
// can write to, or beside the config file of an insecure cluster. It holds
//
//	"SFRO" | format u32 | crc u32 | a wire.Roster
//
// The crc covers the cluster's id and the roster. A file that fails it is ignored, and
// the roster is learnt again.
const RosterFile = "roster"

const (
	rosterMagic  = "SFRO"
	rosterFormat = 1
	rosterHeader = 12
)

// origin is where a Config came from.
type origin struct {
	// file is the config under no roster, or nil if this is it.
	file   *Config
	roster *wire.Roster
	memory *memory
	// dir is where relative paths start, and written has the settings that the file names.
	path, dir string
	written   []string
	text      []byte
}

// memory is the newest roster that a process knows. It is safe for concurrent use.
type memory struct {
	place
	latest atomic.Pointer[edition]
}

// place has an empty dir if nothing is saved.
type place struct {
	dir     string
	cluster ids.Cluster
}

type edition struct {
	roster     *wire.Roster
	superseded chan struct{}
	// configs has, for each older Config that has asked, the same under roster.
	configs sync.Map
}

// memories has one for each place, so that all parts of a process learn together.
var memories sync.Map

func newMemory(p place) *memory {
	m := &memory{place: p}
	m.latest.Store(&edition{superseded: make(chan struct{})})
	return m
}

// recall returns the memory of a place, with what is saved there.
func recall(p place) (*memory, error) {
	known, _ := memories.LoadOrStore(p, newMemory(p))
	m := known.(*memory)
	saved, err := p.read()
	m.learn(saved)
	return m, err
}

func (m *memory) learn(r *wire.Roster) {
	for len(r.GetMembers()) > 0 {
		old := m.latest.Load()
		if r.Version <= old.roster.GetVersion() {
			return
		}
		if m.latest.CompareAndSwap(old, &edition{roster: r, superseded: make(chan struct{})}) {
			close(old.superseded)
		}
	}
}

func (p place) checksum(body []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(p.cluster)), crc32.IEEETable, body)
}

// read fails only for a file that is too new.
func (p place) read() (*wire.Roster, error) {
	path := filepath.Join(p.dir, RosterFile)
	b, _ := os.ReadFile(path) // the cluster has it too
	if len(b) < rosterHeader || string(b[:4]) != rosterMagic || binary.BigEndian.Uint32(b[8:]) != p.checksum(b[rosterHeader:]) {
		return nil, nil
	}
	if format := binary.BigEndian.Uint32(b[4:]); format > rosterFormat {
		return nil, errs.TooNew.Errorf("%s has format %d and this steadfs reads up to %d: upgrade it", path, format, rosterFormat)
	}
	r := new(wire.Roster)
	if proto.Unmarshal(b[rosterHeader:], r) != nil {
		r = nil
	}
	return r, nil
}

// save keeps a newer roster that another process of the host has saved.
func (p place) save(r *wire.Roster) error {
	unneeded := func() (bool, error) {
		saved, err := p.read()
		return err != nil || saved.GetVersion() >= r.GetVersion(), err
	}
	if done, err := unneeded(); done {
		return err
	}
	body, err := proto.Marshal(r)
	if err != nil {
		return err
	}
	head := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte(rosterMagic), rosterFormat), p.checksum(body))
	return credentials.Locked(p.dir, func() error {
		if done, err := unneeded(); done {
			return err
		}
		return credentials.WritePublic(filepath.Join(p.dir, RosterFile), append(head, body...))
	})
}

// Apart returns c for a process of its own, which has learnt nothing and saves nothing.
func (c *Config) Apart() *Config {
	apart := *c.File()
	apart.origin.memory = newMemory(place{})
	return &apart
}

// Learning returns c, or if that was not loaded from a file, a copy that can Learn.
func (c *Config) Learning() *Config {
	if c.origin.memory == nil {
		return c.Apart()
	}
	return c
}

// File is the config as its file alone has it.
func (c *Config) File() *Config {
	if c.origin.file != nil {
		return c.origin.file
	}
	return c
}

// Roster is the one that c is under, or nil. Nobody may change it.
func (c *Config) Roster() *wire.Roster { return c.origin.roster }

// hasRoster reports whether the members are known from a roster, so that the file need not list them all.
func (c *Config) hasRoster() bool {
	m := c.origin.memory
	return m != nil && m.latest.Load().roster.GetPolicy() == c.HA.Policy
}

// Learn takes in a committed roster, if it is the newest so far. It touches no disk.
func (c *Config) Learn(r *wire.Roster) {
	if m := c.origin.memory; m != nil {
		m.learn(r)
	}
}

// Current is c under the newest roster. It is cheap enough to call at each use.
func (c *Config) Current() *Config {
	current, _ := c.Watch()
	return current
}

// Watch is Current, with a channel that is closed when there is a newer roster.
func (c *Config) Watch() (*Config, <-chan struct{}) {
	if c.origin.memory == nil {
		return c, nil
	}
	e := c.origin.memory.latest.Load()
	if e.roster.GetVersion() <= c.origin.roster.GetVersion() {
		return c, e.superseded
	}
	current, found := e.configs.Load(c)
	if !found {
		current, _ = e.configs.LoadOrStore(c, c.Under(e.roster))
	}
	return current.(*Config), e.superseded
}

// Remember durably saves the newest roster, for Load.
func (c *Config) Remember() error {
	m := c.origin.memory
	if m == nil || m.dir == "" {
		return nil
	}
	err := m.save(m.latest.Load().roster)
	if err != nil && !errors.Is(err, errs.TooNew) {
		err = fmt.Errorf("cannot remember the cluster's members (%w): let this user write to %s", err, m.dir)
	}
	return err
}

// RememberConversion replaces the roster of the policy before by c's own members, so that
// it cannot apply again if the cluster is converted back before it has run.
func (c *Config) RememberConversion() error {
	if old := c.Roster(); old != nil {
		r := &wire.Roster{Version: old.Version + 1, Policy: c.HA.Policy, Members: c.Describe(), VotersNumber: c.VotersNumber, Settings: old.Settings}
		r.Removed = slices.DeleteFunc(slices.Clone(old.Removed), func(name string) bool { return r.Member(name) != nil })
		c.Learn(r)
	}
	return c.Remember()
}
