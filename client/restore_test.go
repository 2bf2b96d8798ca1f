package client_test

import (
	"os"
	"testing"

	"github.com/steadfs/steadfs/client"
)

func TestRestoreKeepsHardLinksTogether(t *testing.T) {
	type story struct {
		// change gets the paths of two names of one file.
		change    func(t *testing.T, c *client.Client, a, b string)
		overwrite bool
		together  bool
	}
	remove := func(t *testing.T, c *client.Client, name string) { must(t, c.Remove(t.Context(), name)) }
	// lookalike leaves what a restore that was cut short does.
	lookalike := func(text string) func(t *testing.T, c *client.Client, a, b string) {
		return func(t *testing.T, c *client.Client, a, b string) {
			old, err := c.Stat(t.Context(), a)
			must(t, err)
			remove(t, c, b)
			put(t, c, a, text)
			must(t, c.Chtimes(t.Context(), a, old.ModTime(), old.ModTime()))
		}
	}
	for name, s := range map[string]story{
		"first gone":   {func(t *testing.T, c *client.Client, a, _ string) { remove(t, c, a) }, false, true},
		"second gone":  {func(t *testing.T, c *client.Client, _, b string) { remove(t, c, b) }, true, true},
		"overwriting":  {func(t *testing.T, c *client.Client, a, _ string) { remove(t, c, a) }, true, true},
		"cut short":    {lookalike("old"), false, true},
		"only by look": {lookalike("new"), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, c, dir := start(t)
			a, b := dir+"/a", dir+"/b"
			must(t, second(c.CreateVolume(ctx, dir, client.VolumeChange{})))
			put(t, c, a, "old")
			top, err := c.Tree().Stat(ctx, dir)
			must(t, err)
			first, err := c.Tree().Stat(ctx, a)
			must(t, err)
			must(t, second(c.Tree().Client.Link(ctx, first.Inode, top.Inode, "b")))
			must(t, second(c.CreateSnapshot(ctx, dir, "s")))
			s.change(t, c, a, b)
			must(t, second(c.Restore(ctx, dir, "s", client.RestoreOptions{Overwrite: s.overwrite})))
			equal(t, names(t, c, dir), []string{"a", "b"})
			equal(t, content(t, c, b), "old")
			file, err := c.OpenFile(ctx, a, os.O_WRONLY|os.O_TRUNC, 0)
			must(t, err)
			must(t, file.Close())
			equal(t, content(t, c, b) == "", s.together)
		})
	}
}
