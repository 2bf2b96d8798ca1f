package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// maxFileSize bounds a config file.
const maxFileSize = 4 << 20

// Load reads and checks a config file. Relative paths in it become absolute,
// starting from the directory that really holds the file. It is put under the roster that
// the host remembers.
func Load(path string) (*Config, error) {
	d, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	return d.load()
}

// Reloader returns a Load for a file that is read again and again. While the file and
// the roster stay the same it gives the same Config, which nobody may change.
func Reloader(path string) func() (*Config, error) {
	type loaded struct {
		*document
		config *Config
	}
	var last atomic.Pointer[loaded]
	return func() (*Config, error) {
		resolved, text, err := readText(path)
		if err != nil {
			return nil, err
		}
		if l := last.Load(); l != nil && l.path == resolved && bytes.Equal(l.text, text) {
			return l.config.Current(), nil
		}
		d := newDocument(resolved, text)
		c, err := d.load()
		if err == nil {
			last.Store(&loaded{d, c})
		}
		return c, err
	}
}

func readDocument(path string) (*document, error) {
	path, text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return newDocument(path, text), nil
}

func readText(path string) (resolved string, text []byte, err error) {
	f, err := os.Open(path)
	if err != nil {
		return "", nil, err
	}
	defer func() { _ = f.Close() }()
	text, err = io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if err != nil {
		return "", nil, err
	}
	if len(text) > maxFileSize {
		return "", nil, errs.Invalid.Errorf("%s is over %d MiB: name the cluster's config file instead", path, maxFileSize>>20)
	}
	if path, err = filepath.Abs(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	return path, text, err
}

func (d *document) load() (*Config, error) { return d.loadKnowing(nil) }

// loadKnowing uses a roster, which may be nil, unless the host remembers a newer one.
func (d *document) loadKnowing(roster *wire.Roster) (*Config, error) {
	c, err := d.decode()
	if err != nil {
		return nil, err
	}
	c.Security.locate()
	c.origin.path, c.origin.dir, c.origin.text = d.path, filepath.Dir(d.path), d.text
	c.anchor(c.origin.dir)
	c.derive()
	c.origin.written = slices.DeleteFunc(SettingKeys(), func(key string) bool { _, found := d.find(key); return !found })
	if c.origin.memory, err = recall(place{cmp.Or(c.Security.Credentials, c.origin.dir), c.Cluster}); err != nil {
		return nil, err
	}
	c.Learn(roster)
	if p := c.check(); p != nil {
		return nil, errs.Invalid.Errorf("%s: %s", d.place(p.key), p.text)
	}
	return c.Under(c.origin.memory.latest.Load().roster), nil
}

// decode returns what the file says, with defaults, unchecked.
func (d *document) decode() (*Config, error) {
	// The version comes first: a newer file's unknown keys are not mistakes.
	var head struct {
		Version int
		HA      struct{ Policy any }
	}
	if toml.Unmarshal(d.text, &head) == nil && head.Version > Version {
		return nil, errs.TooNew.Errorf("%s: the file has version %d and this steadfs reads up to %d: upgrade it", d.place("version"), head.Version, Version)
	}
	if err := d.checkTypes(); err != nil {
		return nil, err
	}
	c := Default()
	if head.HA.Policy == PolicyStandalone {
		c.HA.Election = ElectionNone
	}
	if err := decodeStrictly(d.text, c); err != nil {
		return nil, d.explain(err)
	}
	// The decoder matches keys in any case, and lets the last one win.
	seen := map[string]bool{}
	for _, e := range d.entries {
		if seen[e.key] {
			return nil, errs.Invalid.Errorf("%s:%d: %s is set twice: remove one", d.path, d.line(e), e.key)
		}
		seen[e.key] = true
	}
	return c, nil
}

func decodeStrictly(text []byte, c *Config) error {
	return toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(c)
}

// assignment finds the key of a line that does not parse, as when a size lacks its quotes.
var assignment = regexp.MustCompile(`^\s*([\w.-]+)\s*=`)

func (d *document) explain(err error) error {
	what := strings.TrimPrefix(err.Error(), "toml: ")
	at, located := errors.AsType[*toml.DecodeError](err)
	if !located {
		return errs.Invalid.Errorf("%s: %s", d.place(d.firstBadKey()), what)
	}
	line, column := at.Position()
	key := at.Key()
	if _, unknown := errors.AsType[*toml.StrictMissingError](err); unknown {
		known, keys := describe(key)
		what = fmt.Sprintf("unknown key %q: remove it, or use one of %s", strings.Join(key[:min(known+1, len(key))], "."), strings.Join(keys, ", "))
	} else if toml.Unmarshal(d.text, new(map[string]any)) != nil {
		// The parser names only the first byte of a curly quote or a no-break space.
		if r := d.runeAt(line, column); r == utf8.RuneError {
			return errs.Invalid.Errorf("%s:%d: this is not UTF-8: save the file in that encoding", d.path, line)
		} else if r >= utf8.RuneSelf {
			return errs.Invalid.Errorf("%s:%d: the character %#U cannot stand here: retype it as a plain space, quote or letter", d.path, line, r)
		}
		what += `: correct the TOML, whose lines look like key = "text", [table] or [[node]]`
		if m := assignment.FindSubmatch(bytes.Split(d.text, []byte("\n"))[line-1]); m != nil {
			what = string(m[1]) + ": " + what
		}
	}
	return errs.Invalid.Errorf("%s:%d: %s", d.path, line, what)
}

// firstBadKey finds the value behind an error that has no position.
func (d *document) firstBadKey() string {
	for _, e := range d.entries {
		if decodeStrictly(d.text[:e.end], Default()) != nil {
			return e.key
		}
	}
	return ""
}

// describe follows key through Config as far as it exists, and returns how many
// parts did and the keys of the table that it reached.
func describe(key []string) (known int, keys []string) {
	for table := reflect.TypeFor[Config](); ; known++ {
		var next reflect.Type
		keys = nil
		for _, field := range reflect.VisibleFields(table) {
			name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
			if name == "" || name == "-" {
				continue
			}
			keys = append(keys, name)
			if known < len(key) && strings.EqualFold(name, key[known]) {
				next = field.Type
			}
		}
		if next != nil && next.Kind() == reflect.Slice {
			next = next.Elem()
		}
		if next == nil || next.Kind() != reflect.Struct {
			return known, keys
		}
		table = next
	}
}

// anchor makes every path absolute.
func (c *Config) anchor(base string) {
	paths := []*string{&c.Security.Credentials, &c.HA.JournalDir, &c.HA.LockDir, &c.HA.SSHKey, &c.HA.SSHKnownHosts,
		&c.HA.ZooKeeperCA, &c.HA.ZooKeeperCert, &c.HA.ZooKeeperKey}
	for i := range c.NameNodes {
		paths = append(paths, &c.NameNodes[i].Dir)
	}
	for i := range c.JournalNodes {
		paths = append(paths, &c.JournalNodes[i].Dir, &c.JournalNodes[i].BackupDir)
	}
	for i, n := range c.DataNodes {
		paths = append(paths, &c.DataNodes[i].BackupDir)
		for i := range n.Dirs {
			paths = append(paths, &n.Dirs[i])
		}
	}
	for _, p := range paths {
		if filepath.IsAbs(*p) {
			*p = filepath.Clean(*p)
		} else if *p != "" && !homeRelative(*p) {
			*p = filepath.Join(base, *p)
		}
	}
}

// homeRelative paths are refused: daemons and their users have different homes.
func homeRelative(path string) bool { return strings.HasPrefix(path, "~") }
