package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/internal/base/ids"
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
	return fmt.Appendf(nil, "%dB", s), nil
}

// sizePattern wants a unit, as 50 might be meant as bytes or as MiB. It has no
// comma, as the library would read "1,5GiB" as 15 GiB.
var sizePattern = regexp.MustCompile(`^(0|\d+ *[Bb]|\d*\.?\d+ *(?i:[kmgtpe]i?b?)) *$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	if n, err := strconv.ParseUint(string(text), 10, 63); err == nil && n > 0 {
		return fmt.Errorf(`%d has no unit: write "%[1]dMiB", or "%[1]dB" if you mean bytes`, n)
	}
	v, err := humanize.ParseBytes(string(text))
	if err != nil || v > math.MaxInt64 || !sizePattern.Match(text) {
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
