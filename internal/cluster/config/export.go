package config

import (
	"path/filepath"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// AuthorityDir is where the host of a loaded config would have the certificate authority.
func (c *Config) AuthorityDir() string {
	if c.origin.dir == "" {
		return ""
	}
	return filepath.Join(c.origin.dir, credentials.AuthorityDir)
}

// Export returns the text of c's file for another host. Only a server gets its secrets.
func (c *Config) Export(server bool) ([]byte, error) {
	d, err := readDocument(c.origin.path)
	if err != nil {
		return nil, err
	}
	d, err = d.edit(func(theirs *Config) {
		if theirs.Security.Credentials != "" {
			theirs.Security.Credentials = credentials.BundleDir
		}
		if !server && theirs.HA.ZooKeeperAuth != "" {
			theirs.HA.ZooKeeperAuth = ""
		}
	})
	if err != nil {
		return nil, err
	}
	return d.text, nil
}

// Import checks and durably writes what Export gave, with the roster that goes with it. The
// bundle must be beside path already.
func Import(path string, text []byte, cluster ids.Cluster, r *wire.Roster) error {
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return err
	}
	if err := (place{filepath.Join(dir, credentials.BundleDir), cluster}).save(r); err != nil {
		return err
	}
	return newDocument(filepath.Join(dir, filepath.Base(path)), text).save()
}
