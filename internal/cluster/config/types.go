package config

import (
	"encoding"
	"fmt"
	"reflect"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// checkTypes refuses the first value that does not suit its key. The decoder would
// not name the key, and would take a bare number for a Size without asking it.
// Unknown keys and bad syntax are left to the decoder.
func (d *document) checkTypes() error {
	var parser unstable.Parser
	parser.Reset(d.text)
	root := setting{holds: reflect.TypeFor[Config]()}
	for table := root; parser.NextExpression(); {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			if err := d.checkValue(table.below(node), node.Value()); err != nil {
				return err
			}
			continue
		}
		table = root.below(node)
		if table.holds == nil {
			continue
		}
		if node.Kind == unstable.ArrayTable && table.isList() && table.element().isTable() {
			table = table.element()
		} else if node.Kind == unstable.ArrayTable || !table.isTable() {
			return d.wrongType(table)
		}
	}
	return nil
}

// setting is a key of the file, and the type of the field that it fills.
type setting struct {
	key string
	// holds is nil if the key is unknown.
	holds reflect.Type
	// at is the key's offset in the file.
	at int
}

// below follows the key of a header or of a "key = value".
func (s setting) below(node *unstable.Node) setting {
	for part := node.Key(); part.Next(); {
		name := strings.ToLower(string(part.Node().Data))
		next := setting{key: strings.TrimPrefix(s.key+"."+name, "."), at: int(part.Node().Raw.Offset)}
		if s.holds != nil && s.isTable() {
			for _, field := range reflect.VisibleFields(s.holds) {
				if tag, _, _ := strings.Cut(field.Tag.Get("toml"), ","); tag == name && tag != "" && tag != "-" {
					next.holds = field.Type
				}
			}
		}
		s = next
	}
	return s
}

// parser is nil unless the type reads its own text.
func (s setting) parser() encoding.TextUnmarshaler {
	p, _ := reflect.New(s.holds).Interface().(encoding.TextUnmarshaler)
	return p
}

func (s setting) isTable() bool    { return s.holds.Kind() == reflect.Struct && s.parser() == nil }
func (s setting) isList() bool     { return s.holds.Kind() == reflect.Slice }
func (s setting) element() setting { return setting{s.key, s.holds.Elem(), s.at} }

func (d *document) checkValue(s setting, value *unstable.Node) error {
	switch {
	case s.holds == nil:
	case value.Kind == unstable.Array && s.isList():
		for items := value.Children(); items.Next(); {
			if kind, _ := s.element().wants(); items.Node().Kind != kind {
				return d.wrongType(s)
			}
			if err := d.checkValue(s.element(), items.Node()); err != nil {
				return err
			}
		}
	case value.Kind == unstable.InlineTable && s.isTable():
		for pairs := value.Children(); pairs.Next(); {
			if err := d.checkValue(s.below(pairs.Node()), pairs.Node().Value()); err != nil {
				return err
			}
		}
	case s.parser() != nil && (value.Kind == unstable.String || !s.isList() && len(value.Data) > 0):
		if err := s.parser().UnmarshalText(value.Data); err != nil {
			return d.refuse(s, err.Error())
		}
	default:
		if kind, _ := s.wants(); value.Kind != kind {
			return d.wrongType(s)
		}
	}
	return nil
}

// wants returns the kind of value that suits the setting, and how to write one.
func (s setting) wants() (kind unstable.Kind, advice string) {
	switch {
	case s.isTable():
		return unstable.InlineTable, fmt.Sprintf("a table, under the heading [%s]", s.key)
	case s.isList() && s.element().isTable():
		return unstable.Array, fmt.Sprintf("a table for each, under the heading [[%s]]", s.key)
	case s.isList():
		return unstable.Array, `a list of texts in quotes, like ["a", "b"]`
	case s.parser() != nil || s.holds.Kind() == reflect.String:
		return unstable.String, "one text, in quotes"
	case s.holds.Kind() == reflect.Pointer:
		return s.element().wants()
	case s.holds.Kind() == reflect.Bool:
		return unstable.Bool, "true or false, without quotes"
	}
	return unstable.Integer, "a whole number, without quotes"
}

func (d *document) wrongType(s setting) error {
	_, advice := s.wants()
	return d.refuse(s, "this is the wrong type of value: write "+advice)
}

func (d *document) refuse(s setting, why string) error {
	return errs.Invalid.Errorf("%s:%d: %s: %s", d.path, d.line(entry{start: s.at}), s.key, why)
}
