package mountpoint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// AttachAsUser is Attach for anyone but root. fusermount3 mounts, and sends the descriptor back.
func AttachAsUser(source, path string, maxRead int, options []string, allowOther bool) (fd int, m Mount, err error) {
	if options, err = userOptions(options); err != nil {
		return -1, m, err
	}
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`)
	options = append(options, "fsname="+escape.Replace(source), "subtype="+strings.TrimPrefix(plainType, "fuse."), fmt.Sprint("max_read=", maxRead))
	if allowOther {
		options = append(options, "allow_other")
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, m, err
	}
	defer func() { _ = unix.Close(pair[0]) }()
	far := os.NewFile(uintptr(pair[1]), "fusermount3")
	helper := exec.Command("fusermount3", "-o", strings.Join(options, ","), "--", path)
	helper.Env, helper.ExtraFiles = append(os.Environ(), "_FUSE_COMMFD=3"), []*os.File{far}
	output, err := helper.CombinedOutput()
	if _ = far.Close(); err != nil {
		return -1, m, fmt.Errorf("%s (%w)\nAn ordinary user needs the fuse3 package, options that its fusermount3 knows, and user_allow_other in /etc/fuse.conf for allow_other", bytes.TrimSpace(output), err)
	}
	if fd, err = receiveDescriptor(pair[0]); err != nil {
		return -1, m, fmt.Errorf("fusermount3 sent no descriptor: %w", err)
	}
	if m, err = (Namespace{}).at(path); err != nil {
		return -1, m, errors.Join(err, unix.Close(fd))
	}
	return fd, m, nil
}

func receiveDescriptor(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) == 0 {
		return -1, cmp.Or(err, io.EOF)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return -1, err
	}
	return fds[0], nil
}
