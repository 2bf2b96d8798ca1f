// Package local runs a whole cluster on one machine, by executing the binary.
package local

import (
	"fmt"
	"os"
	"path/filepath"
)

// ConfigFile is the name of the config file in a local cluster's directory.
const ConfigFile = "steadfs.toml"

// DefaultDir is where the default local cluster lives.
func DefaultDir() (string, error) {
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "steadfs"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("the default cluster has no home (%w): use --dir or --config", err)
	}
	return filepath.Join(home, ".local", "share", "steadfs"), nil
}
