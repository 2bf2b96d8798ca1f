package config

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/steadfs/steadfs/internal/base/disk"
)

const preamble = "# A SteadFS cluster; docs/configuration.md explains each key.\n" +
	"# Daemons read this file when they start. Paths are relative to it.\n\n"

// Save checks c and durably writes it to path.
func Save(path string, c *Config) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	d, err := encode(path, c)
	if err != nil {
		return err
	}
	return d.save()
}

// Edit durably changes some values in a config file, leaving the rest of its
// text and its comments as they are. change sees paths as they are written.
func Edit(path string, change func(*Config)) error {
	d, err := readDocument(path)
	if err != nil {
		return err
	}
	edited, err := d.edit(change)
	if err != nil || edited == d {
		return err
	}
	return edited.save()
}

// Draft prepares to replace the config file at path with the text of the one
// at from, edited as by Edit. It returns that as Load will, and what saves it.
func Draft(path, from string, change func(*Config)) (c *Config, save func() error, err error) {
	old, err := readDocument(path)
	if err != nil {
		return nil, nil, err
	}
	d, err := readDocument(from)
	if err != nil {
		return nil, nil, err
	}
	if filepath.Dir(d.path) != filepath.Dir(old.path) {
		return nil, nil, fmt.Errorf("%s is not beside %s, so its relative paths would change their meaning: move it there", d.path, old.path)
	}
	if d, err = d.edit(change); err != nil {
		return nil, nil, err
	}
	c, err = d.load()
	return c, newDocument(old.path, d.text).save, err
}

// edit returns d itself if change changes nothing.
func (d *document) edit(change func(*Config)) (*document, error) {
	c, err := d.decode()
	if err != nil {
		return nil, err
	}
	before, err := encode(d.path, c)
	if err != nil {
		return nil, err
	}
	change(c)
	after, err := encode(d.path, c)
	if err != nil || bytes.Equal(before.text, after.text) {
		return d, err
	}
	if d = d.patch(before, after); !d.means(after) {
		// Inline tables, for one, cannot be patched. The values still survive.
		return after, nil
	}
	return d, nil
}

func encode(path string, c *Config) (*document, error) {
	text, err := toml.Marshal(c)
	return newDocument(path, append([]byte(preamble), text...)), err
}

func (d *document) save() error {
	if _, err := d.load(); err != nil {
		return err
	}
	return disk.ReplaceFile(disk.OS{}, d.path, d.text)
}

func (d *document) means(want *document) bool {
	c, err := d.decode()
	if err != nil {
		return false
	}
	got, err := encode(d.path, c)
	return err == nil && bytes.Equal(got.text, want.text)
}

// patch applies the difference between two encodings to d.
func (d *document) patch(before, after *document) *document {
	for _, e := range slices.Backward(before.entries) {
		if _, kept := after.find(e.key); !kept {
			if at, ok := d.find(e.key); ok {
				d = d.splice(at.start, at.end, "")
			}
		}
	}
	for _, e := range after.entries {
		if old, ok := before.find(e.key); !e.header && (!ok || before.source(old) != after.source(e)) {
			d = d.set(after, e)
		}
	}
	return d
}

// set copies one value from another document.
func (d *document) set(from *document, e entry) *document {
	if at, ok := d.find(e.key); ok {
		return d.splice(at.start, at.end, from.source(e))
	}
	header, inTable := from.find(parent(e.key))
	if !inTable {
		return d.splice(0, 0, from.source(e)+"\n")
	}
	end := -1
	for _, other := range d.entries {
		if other.key == header.key || parent(other.key) == header.key {
			rest, _, _ := bytes.Cut(d.text[other.end:], []byte("\n"))
			end = other.end + len(bytes.TrimSuffix(rest, []byte("\r")))
		}
	}
	if end < 0 {
		return d.splice(len(d.text), len(d.text), "\n"+from.source(header)+"\n"+from.source(e)+"\n")
	}
	return d.splice(end, end, "\n"+from.source(e))
}

func (d *document) splice(start, end int, text string) *document {
	if bytes.Contains(d.text, []byte("\r\n")) {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	return newDocument(d.path, slices.Concat(d.text[:start], []byte(text), d.text[end:]))
}
