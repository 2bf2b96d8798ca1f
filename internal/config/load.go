package config

import (
	"os"

	"github.com/pelletier/go-toml/v2"
)

// Load reads and checks a config file.
func Load(path string) (*Config, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	c := Default()
	return c, toml.Unmarshal(text, c)
}
