package mount

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/fuse"
	"github.com/steadfs/steadfs/fuse/holder"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/local"
)

const (
	// pathVariable gives a mount's later processes the path that the first has resolved.
	pathVariable = "STEADFS_MOUNT_PATH"
	// readyWait is how long a new process has to reach the cluster before the old one goes on.
	readyWait = 20 * time.Second
)

// logVariable passes on the name of the log that this process was given to keep short.
func logVariable() []string {
	const name = "STEADFS_LOG"
	if log, _ := holder.Variable(os.Getpid(), name); log != "" {
		return []string{name + "=" + log}
	}
	return nil
}

// plainLog is for a process that must work even if the config file does not.
func (m *mounting) plainLog() *slog.Logger {
	return slog.New(slog.NewTextHandler(m.cmd.ErrOrStderr(), nil))
}

// untilHangup lets a closed terminal stop the mount too, unless under nohup.
func untilHangup(ctx context.Context) (context.Context, context.CancelFunc) {
	if signal.Ignored(syscall.SIGHUP) {
		return ctx, func() {}
	}
	return signal.NotifyContext(ctx, syscall.SIGHUP)
}

func (m *mounting) detachFromSession() {
	if m.leaveSession {
		_, _ = syscall.Setsid() // it fails only for a group's leader, which a child is not
	}
}

func (m *mounting) holderRecord() local.Record {
	return local.Record{Name: mountpoint.Name(m.path) + "-holder", Role: local.RoleHolder}
}

func (m *mounting) hold() error {
	ctx, stop := untilHangup(m.cmd.Context())
	defer stop()
	err := holder.Hold(ctx, holder.Options{Log: m.plainLog(), Env: logVariable(), Mounted: m.detachFromSession})
	if code, said := errors.AsType[holder.ExitError](err); said {
		return cli.ExitWith(int(code), nil)
	}
	return err
}

// play runs a process that another of the mount's has started.
func (m *mounting) play() error {
	if m.path = os.Getenv(pathVariable); !holder.OwnPart().Serves() {
		if leave, err := m.enlist(m.holderRecord()); err == nil { // it is of use without a record too
			defer leave()
		}
		return m.hold()
	}
	if err := m.applyOptions(false); err != nil {
		return err
	}
	ctx, stop := untilHangup(m.cmd.Context())
	defer stop()
	ctx, link, err := holder.Join(ctx, logVariable(), m.plainLog())
	if err != nil {
		return err
	}
	defer link.Leave()
	m.cmd.SetContext(ctx)
	m.env, err = cli.ClientEnv(m.cmd)
	if failure := link.AwaitTurn(func(session ids.Session) error {
		if err != nil {
			return err
		}
		return m.checkResume(link, session)
	}); failure != nil {
		return failure
	}
	return m.serve(link, err)
}

func (m *mounting) checkResume(link *holder.Server, session ids.Session) error {
	if err := stash.Check(link.Stash()); err != nil {
		return fmt.Errorf("%w: unmount it, and mount it again", err)
	}
	ctx, cancel := context.WithTimeout(m.cmd.Context(), readyWait)
	defer cancel()
	return vfs.CheckResume(ctx, m.env, session)
}

// serving is one process's time as a mount's server.
type serving struct {
	*mounting
	link *holder.Server
	// patience ends when a mount that has been asked to stop is to give up on its writes.
	patience context.Context
	conn     *vfs.Client
	server   *fuse.Server
	// started is closed once those two are set.
	started chan struct{}
}

// serve is told why the config is unfit, if it is.
func (m *mounting) serve(link *holder.Server, unfit error) (err error) {
	defer cli.DumpStacksOnSignal(m.cmd.ErrOrStderr())()
	// After umount the last writes wait out any outage; only a signal bounds that.
	patience, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	defer context.AfterFunc(m.cmd.Context(), func() { time.AfterFunc(local.FlushLimit, giveUp) })()
	s := &serving{mounting: m, link: link, patience: patience, started: make(chan struct{})}
	if m.client.Stash, err = stash.Open(link.Stash()); err != nil {
		link.Ending()
		return fmt.Errorf("cannot go on with the mount, as %w", err)
	}
	if err := s.settleConfig(unfit); err != nil {
		return err
	}
	m.fuse.Log, m.fuse.Source = m.env.Log, m.env.Config.Nameservice
	m.fuse.Succession = &fuse.Succession{Stash: m.client.Stash, Abandoned: link.Abandoned(), Secret: link.Secret(), Replace: s.replace}
	leave, err := s.enlistServer()
	if err != nil {
		return err
	}
	if link.Part == holder.First {
		// A record left behind makes the supervisor try again.
		if err = s.mount(); err != nil && !m.supervised {
			leave()
		}
	} else {
		err = s.inherit()
	}
	if err != nil {
		return err
	}
	close(s.started)
	link.Serving()
	defer leave()
	return s.untilStopped()
}

// enlistServer fails only for the first process. A later one serves with what it can get.
func (s *serving) enlistServer() (leave func(), err error) {
	record := local.Record{Name: mountpoint.Name(s.path), Role: config.RoleMount, Mountpoint: []byte(s.path), Source: s.env.Config.Nameservice, Supervised: s.supervised}
	if record.Web, err = s.web.listen(s.cmd, s.env); err != nil && s.link.Part == holder.First {
		return nil, err
	}
	leave, failure := s.enlist(record)
	if s.link.Part == holder.First {
		return leave, failure
	}
	if err = errors.Join(err, failure); err != nil {
		s.env.Log.Warn("serving all the same", "error", err)
	}
	if leave == nil {
		leave = func() {}
	}
	return leave, nil
}

func (s *serving) mount() (err error) {
	if s.conn, err = s.connect(); err != nil {
		return err
	}
	if top := s.conn.Top(); top.Inode != vfs.Root {
		s.fuse.Source += ":" + top.Path
	}
	if err = s.fuse.Namespace.Prepare(s.path); err == nil {
		s.server, err = fuse.Mount(s.conn, s.path, s.fuse)
	}
	if err != nil {
		return errors.Join(err, s.conn.Close())
	}
	s.detachFromSession()
	s.link.Mounted(s.server.Connection())
	fmt.Fprintf(s.cmd.OutOrStdout(), "Mounted %s at %s; umount or Ctrl-C ends it\n", cli.Printable(s.fuse.Source), cli.Printable(s.path))
	return nil
}

func (s *serving) inherit() error {
	began, lost := time.Now(), errors.New("what the last process had accepted is not all committed: writes that were not synced or closed may be lost")
	heir, err := fuse.Inherit(s.link.Connection(), s.client.Stash, s.client.Timeout)
	if err != nil {
		return err
	}
	local.LeaveWord(lost)
	if s.conn, err = vfs.Connect(s.patience, s.env, s.clientOptions()); err != nil {
		if s.patience.Err() != nil || errors.Is(err, errs.Unsupported) {
			s.link.Ending()
		}
		return fmt.Errorf("%w, as the session cannot go on: %w", lost, err)
	}
	local.LeaveWord(nil)
	if err := heir.Broken(); err != nil {
		s.link.Ending()
		return errors.Join(err, s.conn.Close())
	}
	if s.server, err = heir.Serve(s.conn, s.fuse); err == nil {
		s.env.Log.Info("serving in the last process's place", "pid", os.Getpid(), "after", time.Since(began))
	}
	return err
}

func (s *serving) untilStopped() error {
	defer s.web.serve(s.env, mountpoint.Name(s.path), s.conn, s.server)()
	unmounted := make(chan struct{})
	go func() {
		s.server.Wait()
		close(unmounted)
	}()
	select {
	case <-unmounted:
	case <-s.cmd.Context().Done():
	}
	err := s.server.Stop(s.patience, local.LeaveWord)
	s.link.Ending() // not after a panic, as the next process can still commit
	return err
}

func (s *serving) replace(ctx context.Context, program *os.File) error {
	<-s.started
	ctx, cancel := context.WithTimeout(ctx, readyWait+5*time.Second)
	defer cancel()
	return s.link.Replace(ctx, program, s.conn.Session(), s.server.Yield)
}
