package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/launch"
)

// Command is a program that a scenario runs.
type Command struct {
	*launch.Process
	t     *T
	spec  launch.Spec
	began time.Time
}

// Output is what a finished command left.
type Output struct {
	// Code is -1 if a signal ended it.
	Code           int
	Stdout, Stderr string
	Took           time.Duration
	command        *Command
}

// Start runs a program in the background.
func (t *T) Start(args ...string) *Command {
	base := filepath.Join(t.Dir, "commands", fmt.Sprintf("%d-%s", t.next(), filepath.Base(args[0])))
	// So that no mistake in a scenario can reach the user's own cluster.
	env := []string{"STEADFS_CONFIG=", "XDG_DATA_HOME=" + t.Dir, "XDG_CACHE_HOME=" + filepath.Join(t.Dir, "cache")}
	c := &Command{t: t, began: time.Now(), spec: launch.Spec{Args: args, Env: env, Stdout: base + ".out", Stderr: base + ".err"}}
	var err error
	c.Process, err = t.launcher.Start(c.spec)
	t.Must(err)
	return c
}

// Run runs a program to its end, whatever its exit code.
func (t *T) Run(args ...string) Output { return t.Start(args...).Wait() }

// Steadfs runs the binary under test.
func (t *T) Steadfs(args ...string) Output { return t.Run(append([]string{t.Binary}, args...)...) }

// StartShell runs a script under sh -e in the background, with args as $1 and so on.
func (t *T) StartShell(script string, args ...string) *Command {
	return t.Start(append([]string{"sh", "-ec", script, "sh"}, args...)...)
}

// Shell is StartShell, waited for.
func (t *T) Shell(script string, args ...string) Output { return t.StartShell(script, args...).Wait() }

// Stdout is what the command has printed so far.
func (c *Command) Stdout() string { return c.t.readText(c.spec.Stdout) }

func (t *T) readText(path string) string {
	text, err := os.ReadFile(path)
	t.Must(err)
	return string(text)
}

// Wait waits for the command to end.
func (c *Command) Wait() Output {
	c.t.wait(c.Done())
	return Output{c.Code(), c.Stdout(), c.t.readText(c.spec.Stderr), time.Since(c.began), c}
}

// Err describes a command that did not exit with 0.
func (o Output) Err() error {
	if o.Code == 0 {
		return nil
	}
	said := strings.TrimSpace(o.Stdout + o.Stderr)
	return fmt.Errorf("%q exited with %d: %s", o.command.spec.Args, o.Code, said[max(len(said)-2000, 0):])
}

// OK ends the run unless the command exited with 0.
func (o Output) OK() Output {
	if err := o.Err(); err != nil {
		o.command.t.Fatalf("%w", err)
	}
	return o
}

// JSON decodes the command's standard output into v.
func (o Output) JSON(v any) {
	if err := json.Unmarshal([]byte(o.Stdout), v); err != nil {
		o.command.t.Fatalf("%q printed no JSON (%w): %s", o.command.spec.Args, err, o.Stderr)
	}
}
