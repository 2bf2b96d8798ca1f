package config

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"
)

// document is a config file's text, and where each key is in it.
type document struct {
	path    string
	text    []byte
	entries []entry
}

// entry is a "key = value" or a table's header.
type entry struct {
	// key is like "ha", "ha.election", "datanode.0" or "datanode.0.rack".
	key    string
	header bool
	// A header's range is its whole line.
	start, end int
}

// newDocument indexes text as far as it parses.
func newDocument(path string, text []byte) *document {
	d := &document{path: path, text: text}
	var parser unstable.Parser
	parser.Reset(text)
	table, seen := "", map[string]int{}
	for parser.NextExpression() {
		node := parser.Expression()
		var parts []string
		var at int
		for key := node.Key(); key.Next(); {
			parts, at = append(parts, string(key.Node().Data)), int(key.Node().Raw.Offset)
		}
		name := strings.ToLower(strings.Join(parts, "."))
		if node.Kind == unstable.KeyValue {
			d.entries = append(d.entries, entry{key: table + name, start: int(node.Raw.Offset), end: int(node.Raw.Offset + node.Raw.Length)})
			continue
		}
		if node.Kind == unstable.ArrayTable {
			seen[name]++
			name = fmt.Sprintf("%s.%d", name, seen[name]-1)
		}
		table = name + "."
		line, _, _ := bytes.Cut(text[at:], []byte("\n"))
		d.entries = append(d.entries, entry{name, true, bytes.LastIndexByte(text[:at], '\n') + 1, at + len(bytes.TrimSuffix(line, []byte("\r")))})
	}
	return d
}

func (d *document) find(key string) (entry, bool) {
	i := slices.IndexFunc(d.entries, func(e entry) bool { return e.key == key })
	if i < 0 {
		return entry{}, false
	}
	return d.entries[i], true
}

func (d *document) source(e entry) string { return string(d.text[e.start:e.end]) }

func (d *document) line(e entry) int { return 1 + bytes.Count(d.text[:e.start], []byte("\n")) }

// runeAt returns the character at a position of the parser's, or 0.
func (d *document) runeAt(line, column int) (r rune) {
	if lines := bytes.Split(d.text, []byte("\n")); line <= len(lines) && column <= len(lines[line-1]) {
		r, _ = utf8.DecodeRune(lines[line-1][column-1:])
	}
	return r
}

// place is "FILE:LINE" for key, or for its table if the file leaves it out.
func (d *document) place(key string) string {
	for ; key != ""; key = parent(key) {
		if e, ok := d.find(key); ok {
			return fmt.Sprintf("%s:%d", d.path, d.line(e))
		}
	}
	return d.path
}

func parent(key string) string { return key[:max(strings.LastIndexByte(key, '.'), 0)] }
