package config

import (
	"encoding/json"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// keepsake is kept in a mount's stash, whose version covers it.
type keepsake struct {
	Path, Text, Roster []byte
	Bundle             *credentials.Keepsake
}

// Keepsake is all that a successor of this process needs if the files can no longer be read.
// It has the private key, so it must stay in memory.
func (c *Config) Keepsake() ([]byte, error) {
	roster, err := proto.Marshal(c.Current().Roster())
	k := keepsake{Path: []byte(c.origin.path), Text: c.origin.text, Roster: roster}
	if err == nil && c.Security.Credentials != "" {
		k.Bundle, err = credentials.At(c.Security.Credentials).Keepsake()
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(k)
}

// Revive is Load from a Keepsake.
func Revive(kept []byte) (*Config, error) {
	var k keepsake
	var roster wire.Roster
	if err := errors.Join(json.Unmarshal(kept, &k), proto.Unmarshal(k.Roster, &roster)); err != nil {
		return nil, err
	}
	c, err := newDocument(string(k.Path), k.Text).loadKnowing(&roster)
	if err == nil && k.Bundle != nil {
		err = credentials.At(c.Security.Credentials).Revive(k.Bundle)
	}
	return c, err
}
