package model

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// describe leaves out what each filesystem decides for itself.
func describe(s *unix.Stat_t) string {
	if s.Mode&unix.S_IFMT == unix.S_IFDIR {
		return fmt.Sprintf("mode=%o owner=%d:%d", s.Mode, s.Uid, s.Gid)
	}
	return fmt.Sprintf("mode=%o owner=%d:%d links=%d size=%d", s.Mode, s.Uid, s.Gid, s.Nlink, s.Size)
}

func describeTree(root string) (map[string]string, error) {
	tree, firstNames := map[string]string{}, map[uint64]string{}
	return tree, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err = errors.Join(err, unix.Lstat(path, &stat)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		name := path[len(root):]
		if firstNames[stat.Ino] == "" {
			firstNames[stat.Ino] = name
		}
		var content []byte
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path) // only a symbolic link has one
		all, xattrErr := Xattrs(path)
		tree[name] = fmt.Sprintf("%s is=%s crc=%x target=%s xattrs=%x", describe(&stat), firstNames[stat.Ino], crc32.ChecksumIEEE(content), target, all)
		return errors.Join(err, xattrErr)
	})
}

// Xattrs returns all of a file's xattrs.
func Xattrs(path string) (map[string]string, error) {
	all, p := map[string]string{}, make([]byte, 64<<10)
	n, err := unix.Llistxattr(path, p)
	if err != nil {
		return nil, &os.PathError{Op: "listxattr", Path: path, Err: err}
	}
	for name := range strings.SplitSeq(string(p[:n]), "\x00") {
		if name == "" || name == "security.selinux" { // a security module may label local files
			continue
		}
		n, err := unix.Lgetxattr(path, name, p)
		if err != nil {
			return nil, &os.PathError{Op: "getxattr " + name, Path: path, Err: err}
		}
		all[name] = string(p[:n])
	}
	return all, nil
}
