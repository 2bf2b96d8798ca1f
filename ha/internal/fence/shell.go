package fence

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

const (
	// maxOutput bounds what is kept of a command's output.
	maxOutput = 512
	// outputGrace bounds the wait for output that a background child holds open.
	outputGrace = 100 * time.Millisecond
)

// shell runs command as HDFS does. The target reaches it only as variables, so
// no name is ever parsed as code.
func shell(ctx context.Context, cfg *config.Config, target config.NameNode, command string) error {
	host, port, err := net.SplitHostPort(target.Address)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "bash", "-e", "-c", command)
	cmd.Env = append(os.Environ(),
		"target_host="+host, "target_port="+port, "target_address="+target.Address,
		"target_nameserviceid="+cfg.Nameservice, "target_namenodeid="+string(target.Name))
	var out output
	cmd.Stdout, cmd.Stderr = &out, &out
	// The whole group: a child that outlived the timeout could fence a later active.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = outputGrace
	if err := cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		return out.explain(err)
	}
	return nil
}

// output keeps the end of what a command wrote.
type output struct {
	mu   sync.Mutex
	tail []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tail = append(o.tail, p...)
	o.tail = o.tail[max(0, len(o.tail)-maxOutput):]
	return len(p), nil
}

func (o *output) explain(err error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if text := strings.TrimSpace(string(o.tail)); err != nil && text != "" {
		return fmt.Errorf("%w: %q", err, text)
	}
	return err
}
