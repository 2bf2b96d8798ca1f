package fs

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/transfer"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

// lister prints rows as they come, as text or as the items of one JSON array.
type lister struct {
	json, human bool
	out         *bufio.Writer
	rows        int
}

// listCommand makes cmd run list on each path, or on the root.
func listCommand(cmd *cobra.Command, list func(s *fsShell, l *lister, name string) error) *cobra.Command {
	l := new(lister)
	cmd.Flags().BoolVar(&l.json, "json", false, "print a JSON array")
	cmd.Flags().BoolVarP(&l.human, "human-readable", "h", false, "print sizes like 1.5 GiB")
	cmd.Flags().Bool("help", false, "help for "+cmd.Name()) // cobra's own would claim -h
	cmd.RunE = withFS(func(s *fsShell, args []string) error {
		args, err := s.fromRoot(pathUse{}, args...)
		if err != nil {
			return err
		}
		if l.out = bufio.NewWriter(s.out); len(args) == 0 {
			args = []string{"/"}
		}
		if l.json {
			fmt.Fprint(l.out, "[")
		}
		err = s.each(args, func(name string) error { return errors.Join(list(s, l, name), l.out.Flush()) })
		if l.json {
			fmt.Fprintln(l.out, "\n]")
		}
		return errors.Join(err, l.out.Flush())
	})
	return cmd
}

func (l *lister) row(item any, format string, args ...any) error {
	if !l.json {
		_, err := fmt.Fprintf(l.out, format, args...)
		return err
	}
	text, err := json.Marshal(item)
	if err != nil {
		return err
	}
	if l.rows++; l.rows > 1 {
		fmt.Fprint(l.out, ",")
	}
	_, err = fmt.Fprintf(l.out, "\n  %s", text)
	return err
}

func (l *lister) size(bytes int64) string {
	if l.human {
		return humanize.IBytes(uint64(bytes))
	}
	return strconv.FormatInt(bytes, 10)
}

type listedFile struct {
	Path     string    `json:"path"`
	Type     string    `json:"type"`
	Mode     string    `json:"mode"`
	UID      uint32    `json:"uid"`
	GID      uint32    `json:"gid"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
	Target   string    `json:"target,omitempty"`
}

var fileKinds = map[uint32]struct{ letter, name string }{
	syscall.S_IFREG: {"-", "file"}, syscall.S_IFDIR: {"d", "directory"}, syscall.S_IFLNK: {"l", "symlink"},
	syscall.S_IFIFO: {"p", "fifo"}, syscall.S_IFSOCK: {"s", "socket"}, syscall.S_IFCHR: {"c", "device"}, syscall.S_IFBLK: {"b", "device"},
}

// permissionLetters is ls's form, which FileMode's is not.
func permissionLetters(mode uint32) string {
	letters := []byte(fs.FileMode(mode).Perm().String()[1:])
	for i, special := range []string{"Ss", "Ss", "Tt"} {
		if mode&(syscall.S_ISUID>>i) != 0 {
			letters[3*i+2] = special[mode>>(6-3*i)&1]
		}
	}
	return string(letters)
}

func (l *lister) file(s *fsShell, name string, info fs.FileInfo) (err error) {
	stat := info.Sys().(*syscall.Stat_t)
	kind := fileKinds[stat.Mode&syscall.S_IFMT]
	f := listedFile{name, kind.name, fmt.Sprintf("%04o", stat.Mode&0o7777), stat.Uid, stat.Gid, info.Size(), info.ModTime(), ""}
	shown := cli.Printable(name)
	if info.Mode()&fs.ModeSymlink != 0 {
		if f.Target, err = s.Readlink(s.ctx, name); err != nil {
			return err
		}
		shown += " -> " + cli.Printable(f.Target)
	}
	return l.row(f, "%s%s %5d %5d %12s %s %s\n", kind.letter, permissionLetters(stat.Mode), f.UID, f.GID, l.size(f.Size), f.Modified.Format("2006-01-02 15:04"), shown)
}

func fsLsCommand() *cobra.Command {
	var recursive, itself bool
	cmd := listCommand(&cobra.Command{
		Use: "ls [PATH...]", Short: "List files: mode, owner, group, bytes, time and path", Example: "  steadfs fs ls -R /archive",
	}, func(s *fsShell, l *lister, top string) error {
		var visit func(string, fs.FileInfo) error
		visit = func(name string, info fs.FileInfo) error {
			if err := l.file(s, name, info); err != nil || !recursive || !info.IsDir() {
				return err
			}
			return transfer.EachEntry(s.ctx, transfer.Cluster(s.Client), name, visit)
		}
		info, err := s.Lstat(s.ctx, top)
		switch {
		case err != nil:
			return err
		case itself || !info.IsDir():
			return l.file(s, top, info)
		}
		return transfer.EachEntry(s.ctx, transfer.Cluster(s.Client), top, visit)
	})
	cmd.Flags().BoolVarP(&recursive, "recursive", "R", false, "list subdirectories too")
	cmd.Flags().BoolVarP(&itself, "directory", "d", false, "list a directory itself, not what is in it")
	cmd.Flags().BoolP("long", "l", true, "") // for those who are used to ls
	_ = cmd.Flags().MarkHidden("long")
	return cmd
}

type treeUsage struct {
	Path string `json:"path"`
	// Bytes adds up lengths, and Allocated leaves out the holes.
	Bytes       int64 `json:"bytes"`
	Allocated   int64 `json:"allocated"`
	Files       int64 `json:"files"`
	Directories int64 `json:"directories"`
}

// add counts a file's size at its first name only, as du(1) does. linked has an
// entry for each file with several names that the command has met.
func (u *treeUsage) add(s *fsShell, name string, info fs.FileInfo, linked map[uint64]bool) error {
	if info.IsDir() {
		u.Directories++
		return transfer.EachEntry(s.ctx, transfer.Cluster(s.Client), name, func(name string, info fs.FileInfo) error { return u.add(s, name, info, linked) })
	}
	const sector = 512
	stat := info.Sys().(*syscall.Stat_t)
	if u.Files++; !linked[stat.Ino] {
		u.Bytes, u.Allocated = addSizes(u.Bytes, stat.Size), addSizes(u.Allocated, stat.Blocks*sector)
	}
	if stat.Nlink > 1 {
		linked[stat.Ino] = true
	}
	return nil
}

// addSizes stops at the largest number, which one sparse file's length can be.
func addSizes(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

func fsDuCommand() *cobra.Command {
	var summary, apparent bool
	linked := map[uint64]bool{}
	cmd := listCommand(&cobra.Command{
		Use: "du [PATH...]", Short: "Add up the space that files take, for each entry of a directory", Example: "  steadfs fs du -sh /archive",
	}, func(s *fsShell, l *lister, top string) error {
		total := func(name string, info fs.FileInfo) error {
			u := treeUsage{Path: name}
			if err := u.add(s, name, info, linked); err != nil {
				return err
			}
			shown := u.Allocated
			if apparent {
				shown = u.Bytes
			}
			return l.row(u, "%s\t%s\n", l.size(shown), cli.Printable(name))
		}
		info, err := s.Lstat(s.ctx, top)
		switch {
		case err != nil:
			return err
		case summary || !info.IsDir():
			return total(top, info)
		}
		return transfer.EachEntry(s.ctx, transfer.Cluster(s.Client), top, total)
	})
	cmd.Flags().BoolVarP(&apparent, "apparent-size", "b", false, "add up lengths, holes included")
	cmd.Flags().BoolVarP(&summary, "summarize", "s", false, "print one total for each path")
	return cmd
}
