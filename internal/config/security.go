package config

import "github.com/steadfs/steadfs/internal/rpc"

// Security says how this host proves who it is.
type Security struct {
	// Credentials is the directory of this host's bundle.
	Credentials string `toml:"credentials,omitempty"`
}

func (k *checker) security(c *Config) {
	k.path("security.credentials", c.Security.Credentials)
}

// Endpoint returns the way into this cluster over network.
func (c *Config) Endpoint(network rpc.Network) rpc.Endpoint {
	return rpc.Endpoint{Network: network, Cluster: c.Cluster}
}
