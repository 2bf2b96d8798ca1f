package config

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/internal/ids"
)

// Duration is a positive time, written like "500ms".
type Duration struct{ time.Duration }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	v, err := time.ParseDuration(string(text))
	if err != nil || v <= 0 {
		return fmt.Errorf(`%q is not a positive duration: write it like "500ms", "10s" or "5m"`, text)
	}
	d.Duration = v
	return nil
}

// Size is a number of bytes, written like "64MiB".
type Size int64

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) {
	if s%(1<<20) == 0 {
		return fmt.Appendf(nil, "%dMiB", s>>20), nil
	}
	return strconv.AppendInt(nil, int64(s), 10), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	v, err := humanize.ParseBytes(string(text))
	// The library would read "1,5GiB" as 15 GiB, and "1.5" as one byte.
	if _, hasUnit := strconv.ParseFloat(string(text), 64); err != nil || v > math.MaxInt64 || bytes.Contains(text, []byte(",")) || hasUnit == nil && bytes.Contains(text, []byte(".")) {
		return fmt.Errorf(`%q is not a size: write it like "64MiB" or "1.5GiB"`, text)
	}
	*s = Size(v)
	return nil
}

// Policy is a layout, written like "RS-3-2".
type Policy struct{ ids.Layout }

// MarshalText implements encoding.TextMarshaler.
func (p Policy) MarshalText() ([]byte, error) { return []byte(p.PolicyName()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Policy) UnmarshalText(text []byte) (err error) {
	p.Layout, err = ids.ParsePolicy(string(text))
	return err
}
