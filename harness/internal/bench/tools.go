package bench

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"time"
)

// tree yields the files of something like a source tree: most are small, and
// one in sixteen is up to 64 KiB.
func (r *run) tree() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for i := range r.scaled(1500) {
			size := 1 + i*2654435761%(4<<10)
			if i%16 == 0 {
				size *= 16
			}
			if !yield(fmt.Sprintf("part%d/package%d/file%d", i/200, i/20, i), content(i, size)) {
				return
			}
		}
	}
}

// tool runs a program in the tree, with none of the user's settings.
func (r *run) tool(input []byte, program string, args ...string) error {
	cmd := exec.CommandContext(r.ctx, program, args...)
	cmd.Dir, cmd.Stdin, cmd.Env = r.path("tree"), bytes.NewReader(input), []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.200q", program, err, output)
	}
	return nil
}

func (r *run) untar() (float64, error) {
	var archive bytes.Buffer
	w, files := tar.NewWriter(&archive), 0.0
	for name, data := range r.tree() {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data)), ModTime: time.Now()}) // Close reports any failure
		_, _ = w.Write(data)
		files++
	}
	if err := errors.Join(w.Close(), os.Mkdir(r.path("tree"), 0o755)); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := r.tool(archive.Bytes(), "tar", "-x", "-f", "-", "--no-same-owner"); err != nil {
		return 0, err
	}
	rate := files / time.Since(began).Seconds()
	for name, want := range r.tree() {
		if err := with(r.path("tree/"+name), os.O_RDONLY, func(f file) error { return f.expect(make([]byte, len(want)+1), want, 0) }); err != nil {
			return 0, err
		}
	}
	return rate, nil
}

func (r *run) git() (float64, error) {
	began := time.Now()
	for _, args := range [][]string{{"init"}, {"add", "."}, {"-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0", "commit", "-qm", "bench"}} {
		if err := r.tool(nil, "git", args...); err != nil {
			return 0, err
		}
	}
	took := time.Since(began)
	return took.Seconds(), r.tool(nil, "git", "fsck", "--full")
}
