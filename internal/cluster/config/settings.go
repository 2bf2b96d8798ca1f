package config

import (
	"encoding"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// settings are the keys that a roster may set. Whoever uses one reads it from Current,
// or for a NameNode's term, when that begins.
func (c *Config) settings() map[string]any {
	s := &c.Storage
	return map[string]any{
		"journal.cap": &c.Journal.Cap, "journal.checkpoint-every": &c.Journal.CheckpointEvery, "journal.keep": &c.Journal.Keep,
		"leases.hard-limit": &c.Leases.HardLimit, "leases.soft-limit": &c.Leases.SoftLimit,
		"security.token-lifetime":   &c.Security.TokenLifetime,
		"storage.allow-single-copy": &s.AllowSingleCopy, "storage.compact-every": &s.CompactEvery, "storage.dead-after": &s.DeadAfter,
		"storage.repair-rate": &s.RepairRate, "storage.reserve": &s.Reserve, "storage.scrub-every": &s.ScrubEvery, "storage.scrub-rate": &s.ScrubRate,
	}
}

// SettingKeys lists the keys that a roster may set.
func SettingKeys() []string { return slices.Sorted(maps.Keys(new(Config).settings())) }

// CheckSettingKey refuses any other key, and says how that is changed.
func CheckSettingKey(key string) error {
	parts := strings.Split(key, ".")
	switch known, keys := describe(parts); {
	case slices.Contains(SettingKeys(), key):
		return nil
	case key == "storage.layout":
		return errs.Invalid.Errorf("the layout belongs to directories: use 'steadfs ec set'")
	case known == 1 && len(parts) == 2 && slices.Contains(keys, parts[1]) && !strings.HasSuffix(parts[0], "node"):
		return errs.Invalid.Errorf("%s is read only at a start: change it in each config file, and restart one server at a time", key)
	}
	return errs.Invalid.Errorf("there is no setting %q: use one of %s", key, strings.Join(SettingKeys(), ", "))
}

// Setting is the value of one of SettingKeys, as a file would have it.
func (c *Config) Setting(key string) string {
	if on, ok := c.settings()[key].(*bool); ok {
		return strconv.FormatBool(*on)
	}
	text, _ := c.settings()[key].(encoding.TextMarshaler).MarshalText() // none fails
	return string(text)
}

// Written reports whether the file names a setting.
func (c *Config) Written(key string) bool { return slices.Contains(c.origin.written, key) }

func (c *Config) set(key, value string) error {
	switch field := c.settings()[key].(type) {
	case *bool:
		if value != "true" && value != "false" {
			return errs.Invalid.Errorf("%q is no switch: write true or false", value)
		}
		*field = value == "true"
		return nil
	case encoding.TextUnmarshaler:
		return field.UnmarshalText([]byte(value))
	}
	return CheckSettingKey(key)
}

// ParseSetting returns a value as a roster has it. A tiny time or rate is refused: a
// slip would reach every node at once, and could outlast its undoing.
func ParseSetting(key, value string) (string, error) {
	c := new(Config)
	if err := CheckSettingKey(key); err != nil {
		return "", err
	}
	if err := c.set(key, value); err != nil {
		return "", errs.Invalid.Errorf("%s: %w", key, err)
	}
	if d, ok := c.settings()[key].(*Duration); ok && d.Duration < time.Second {
		return "", errs.Invalid.Errorf("%s: %s is below a second: give a longer time", key, d)
	}
	if rate, ok := c.settings()[key].(*Size); ok && strings.HasSuffix(key, "-rate") && *rate < 1<<20 {
		return "", errs.Invalid.Errorf("%s: %s is below 1MiB: give a higher rate", key, value)
	}
	return c.Setting(key), nil
}
