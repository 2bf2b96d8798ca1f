package config

import (
	"cmp"
	"os"
	"path/filepath"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// CredentialsVariable names a bundle to use in place of the config file's.
const CredentialsVariable = "STEADFS_CREDENTIALS"

// Security says how this host proves who it is.
type Security struct {
	// Credentials is the directory of this host's bundle. After Load it is empty
	// if and only if the cluster is Insecure.
	Credentials string `toml:"credentials,omitempty"`
	// Insecure turns off certificates, roles, tokens and encryption.
	Insecure bool `toml:"insecure,omitempty"`
	// EncryptShards may be turned off on a private network. Loopback never needs it.
	EncryptShards bool     `toml:"encrypt-shards"`
	TokenLifetime Duration `toml:"token-lifetime"`
}

var defaultSecurity = Security{EncryptShards: true, TokenLifetime: Duration{10 * time.Minute}}

// locate gives a secure cluster credentials, so that leaving the key out never
// turns security off.
func (s *Security) locate() {
	if s.Insecure {
		s.Credentials = ""
		return
	}
	s.Credentials = cmp.Or(s.Credentials, credentials.BundleDir)
	if dir := os.Getenv(CredentialsVariable); dir != "" {
		s.Credentials, _ = filepath.Abs(dir)
	}
}

func (k *checker) security(c *Config) {
	s := c.Security
	k.path("security.credentials", s.Credentials)
	k.require(s.TokenLifetime.Duration >= time.Second, "security.token-lifetime", `token-lifetime (%s) is below a second: write it like "10m"`, s.TokenLifetime)
}

// CheckCredentials says why the cluster would refuse this host, as far as can be
// known without asking it.
func (c *Config) CheckCredentials() error {
	if c.Security.Credentials == "" {
		return nil
	}
	return credentials.At(c.Security.Credentials).Check(c.Cluster)
}

// Endpoint returns the way into this cluster over network.
func (c *Config) Endpoint(network rpc.Network) rpc.Endpoint {
	e := rpc.Endpoint{Network: network, Cluster: c.Cluster, PlainBulk: !c.Security.EncryptShards}
	if c.Security.Credentials != "" {
		e.Credentials = credentials.At(c.Security.Credentials)
	}
	return e
}
