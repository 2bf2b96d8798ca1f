// Package mounts keeps a node's mounts. A volume is staged by `steadfs mount --detach`, under a
// credential that reaches only that volume, and published by bind mounts of that.
//
// Its directory has all that a later driver needs, and all that a mount reads:
//
//	key                           the secret of the node's key
//	steadfs                       the program, where the host can run it
//	volumes/HASH/record           what is mounted where. It is written before the mount is made.
//	volumes/HASH/steadfs.toml     with credentials/ and mount.log
//	volumes/HASH/alive            locked for as long as any process of the mount runs
//
// The kernel's table says what is mounted; a record only says what was asked for.
// The caller makes one change at a time for each volume. Probe and Share may run beside them.
package mounts

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sync/singleflight"

	"github.com/steadfs/steadfs/csi/internal/seal"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

const (
	volumesDir, keyFile                        = "volumes", "key"
	keyFormat, minSecret                       = "v1.", 52
	recordFile, configFile, logFile, aliveFile = "record", "steadfs.toml", "mount.log", "alive"
	recordVersion                              = 1
)

// Options are a Table's.
type Options struct {
	// Dir must have the same path on the host.
	Dir string
	// ConfigFile is copied for each mount.
	ConfigFile string
	// HostPid is zero if mounts are served where the driver runs.
	HostPid int
	Log     *slog.Logger
}

// Table is the mounts of one node.
type Table struct {
	Options
	// Key opens the credentials that are sent to this node.
	Key     seal.Key
	lock    io.Closer
	boot    string
	program program
	probes  singleflight.Group
}

type record struct {
	Version int      `json:"version"`
	Handle  string   `json:"handle"`
	Path    string   `json:"path"`
	Staging string   `json:"staging"`
	Options []string `json:"options"`
	// Boot is the one in which it was mounted.
	Boot string `json:"boot"`
	// These are hashes: of the program that serves it, and of the config file and the certificate that it was given.
	Program  string            `json:"program"`
	Config   string            `json:"config"`
	Identity string            `json:"identity"`
	Targets  map[string]Access `json:"targets"`
}

// Open takes the directory for this process.
func Open(o Options) (t *Table, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("a node's driver mounts for other users: run it as root")
	}
	if err := mountpoint.CheckFUSE(); err != nil {
		return nil, err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	t = &Table{Options: o, boot: string(bytes.TrimSpace(boot))}
	if t.Dir, err = filepath.Abs(o.Dir); err == nil {
		err = disk.MakeDir(disk.OS{}, filepath.Join(t.Dir, volumesDir))
	}
	if err == nil {
		t.lock, err = disk.OS{}.Lock(t.Dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the state directory (%w): give each driver one of its own with --state-dir", err)
	}
	if t.Key, err = ownKey(filepath.Join(t.Dir, keyFile)); err == nil {
		t.program, err = install(t.Dir, o.HostPid)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func ownKey(path string) (seal.Key, error) {
	secret, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		secret = []byte(keyFormat + rand.Text() + rand.Text() + "\n")
		err = disk.ReplaceFile(disk.OS{}, path, secret)
	}
	if err != nil {
		return seal.Key{}, err
	} else if !bytes.HasPrefix(secret, []byte(keyFormat)) || len(secret) < len(keyFormat)+minSecret {
		return seal.Key{}, fmt.Errorf("%s is damaged, or a newer driver's: drain the node, and remove it", path)
	}
	return seal.KeyFrom(secret)
}

// Close leaves the mounts running.
func (t *Table) Close() { _ = t.lock.Close() }

func hash(b []byte) string {
	sum := sha256.Sum256(b)
	return fmt.Sprintf("%x", sum[:16])
}

func (t *Table) path(handle, name string) string {
	return filepath.Join(t.Dir, volumesDir, hash([]byte(handle)), name)
}

// load gives nil for a volume that is not staged.
func (t *Table) load(handle string) (*record, error) { return readRecord(t.path(handle, recordFile)) }

func readRecord(path string) (*record, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r := &record{Targets: map[string]Access{}}
	if err = json.Unmarshal(text, r); r.Version > recordVersion {
		return nil, errs.TooNew.Errorf("%s was written by a newer driver: go back to that one, or drain the node with it first", path)
	} else if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): remove it, and drain the node", path, err)
	}
	return r, nil
}

func (t *Table) save(r *record) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return disk.ReplaceFile(disk.OS{}, t.path(r.Handle, recordFile), append(text, '\n'))
}

// Handles lists the volumes that have been staged. An error is about some others.
func (t *Table) Handles() (handles []string, err error) {
	dirs, err := os.ReadDir(filepath.Join(t.Dir, volumesDir))
	for _, dir := range dirs {
		r, failure := readRecord(filepath.Join(t.Dir, volumesDir, dir.Name(), recordFile))
		if err = errors.Join(err, failure); r != nil {
			handles = append(handles, r.Handle)
		}
	}
	return handles, err
}
