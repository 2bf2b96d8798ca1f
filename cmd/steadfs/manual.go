package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/mount"
	"github.com/steadfs/steadfs/internal/base/version"
)

func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "manual DIR",
		Hidden:  true,
		Short:   "Write a man page for every command",
		Example: "  steadfs manual /usr/local/share/man",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root, man1, man8 := cmd.Root(), filepath.Join(args[0], "man1"), filepath.Join(args[0], "man8")
			root.DisableAutoGenTag = true
			header := func(section string) *doc.GenManHeader {
				return &doc.GenManHeader{Section: section, Source: "SteadFS " + version.Number, Manual: "SteadFS manual"}
			}
			helper := mount.HelperCommand() // with no parent, it goes by its own name
			helper.DisableAutoGenTag = true
			if err := errors.Join(os.MkdirAll(man1, 0o755), os.MkdirAll(man8, 0o755)); err != nil {
				return err
			}
			return errors.Join(doc.GenManTree(root, header("1"), man1), doc.GenManTree(helper, header("8"), man8))
		},
	}
}
