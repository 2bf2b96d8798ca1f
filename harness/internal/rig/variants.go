package rig

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/steadfs/steadfs/harness/internal/launch"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// With makes binary the steadfs under test while do runs. The clusters and mounts
// that do makes keep it. No other goroutine may start a process meanwhile.
func (t *T) With(binary string, do func()) {
	defer func(usual string) { t.Binary = usual }(t.Binary)
	t.Binary = binary
	do()
}

// Install makes binary the program of the node's later starts.
func (n *Node) Install(binary string) { n.args[0] = binary }

// StartToFail is Start for a process that may end by itself, even at once.
func (n *Node) StartToFail() {
	n.t.Step("start %s", n.Name)
	process, err := n.t.launcher.Start(launch.Spec{Args: n.args, Stdout: n.log, Stderr: n.log})
	n.t.Must(err)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.current = &life{Process: process}
}

// ConfigFor writes a changed copy of the config file, for one node's use, and returns its path.
func (c *Cluster) ConfigFor(n *Node, change func(*config.Config)) string {
	// It lies beside the original, from where its relative paths start.
	path := filepath.Join(filepath.Dir(c.ConfigPath()), n.Name+".toml")
	text, err := os.ReadFile(c.ConfigPath())
	c.t.Must(err)
	c.t.Must(os.WriteFile(path, text, 0o600))
	c.t.Must(config.Edit(path, change))
	return path
}

// Misconfigure restarts a daemon with a config file that only it has. undo restarts
// it with the cluster's.
func (c *Cluster) Misconfigure(n *Node, change func(*config.Config)) (undo func()) {
	at := slices.Index(n.args, c.ConfigPath())
	ended := c.t.Fault("wrong-config", n.Name)
	n.args[at] = c.ConfigFor(n, change)
	n.Restart()
	return func() {
		n.args[at] = c.ConfigPath()
		n.Restart()
		ended()
	}
}
