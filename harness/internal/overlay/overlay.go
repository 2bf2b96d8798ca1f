// Package overlay builds programs from edited source files, and leaves those files
// as they are. An edit that no longer fits its file is an error, never skipped.
package overlay

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Edit replaces the one occurrence of Old in a file.
type Edit struct{ File, Old, New string }

// Apply returns the edited text of each file, by its path. Edits name files from root.
func Apply(root string, edits []Edit) (map[string]string, error) {
	texts := map[string]string{}
	for _, e := range edits {
		path := filepath.Join(root, e.File)
		if _, read := texts[path]; !read {
			source, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			texts[path] = string(source)
		}
		if n := strings.Count(texts[path], e.Old); n != 1 {
			return nil, fmt.Errorf("%s has %q %d times, not once", path, e.Old, n)
		}
		texts[path] = strings.Replace(texts[path], e.Old, e.New, 1)
	}
	return texts, nil
}

// Build makes the program at binary from a package, with texts in place of their
// files. command is "build", or "test" with its flags. Other files appear beside binary.
func Build(binary, pkg string, texts map[string]string, command ...string) error {
	replace := map[string]string{}
	for path, text := range texts {
		replace[path] = fmt.Sprintf("%s-%d.go", binary, len(replace))
		if err := os.WriteFile(replace[path], []byte(text), 0o600); err != nil {
			return err
		}
	}
	list, _ := json.Marshal(map[string]any{"Replace": replace}) // strings always encode
	if err := os.WriteFile(binary+".json", list, 0o600); err != nil {
		return err
	}
	cmd := exec.Command("go", append(command, "-overlay", binary+".json", "-o", binary, pkg)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	return cmd.Run()
}
