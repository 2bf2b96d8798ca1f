package holder

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/stash"
)

const (
	// A server that has served for settledAfter is no part of a crash loop.
	settledAfter = 10 * time.Second
	// The holder gives up after maxFailures servers in a row have failed or never served, or
	// maxShortLives have not settled, as when each is killed for its memory.
	maxFailures   = 20
	maxShortLives = 1000
	// After fallBackAfter failures, a program that has never settled gives way to the one before it.
	fallBackAfter = 3
	// The pause after a server that fails grows by failurePause, so a passing shortage has 10 s to end.
	failurePause = 50 * time.Millisecond
)

// Died is what the holder logs of a server that ended unasked.
const Died = "the mount's serving process has died"

// Options adjusts Hold.
type Options struct {
	Log *slog.Logger
	// Env is added to the servers' environment.
	Env []string
	// Mounted is called once the mount has been made.
	Mounted func()
}

// ExitError is the exit code of a server that has said what went wrong.
type ExitError int

func (e ExitError) Error() string { return fmt.Sprint("the serving process exited with ", int(e)) }

// peer is one server.
type peer struct {
	*link
	// process is nil for the one that started this holder.
	process *exec.Cmd
	program *os.File
	serving time.Time
	ending  bool
	// These are a candidate's.
	attempt int
	ready   bool
	unfit   string
}

// event is a peer's message, or with none its end.
type event struct {
	from    *peer
	message *message
}

type holder struct {
	Options
	kit
	events             chan event
	current, candidate *peer
	// previous is the program before a takeover, until the new one has settled.
	previous             *os.File
	stopping             bool
	failures, shortLives int
}

// Hold returns when the mount has ended, as it does once ctx has. The process must then exit.
func Hold(ctx context.Context, options Options) error {
	h := &holder{Options: options, events: make(chan event)}
	if err := h.begin(); err != nil {
		return fmt.Errorf("cannot start the mount's serving process: %w", err)
	}
	for stop := ctx.Done(); ; {
		select {
		case <-stop:
			stop, h.stopping = nil, true
			h.dismissCandidate()
			h.current.send(message{Say: sayStop})
		case e := <-h.events:
			switch {
			case e.message != nil:
				h.hear(e.from, *e.message)
			case e.from == h.candidate:
				h.current.send(message{Say: sayUnfit, Attempt: e.from.attempt, Why: cmp.Or(e.from.unfit, "it ended with "+e.from.how()+": see the mount's log")})
				h.candidate, _ = nil, e.from.program.Close()
			case e.from == h.current:
				if over, err := h.succeed(); over {
					return err
				}
			}
		}
	}
}

func (h *holder) begin() error {
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	if OwnPart() == Replacement {
		h.current = &peer{program: program}
		if h.kit, h.current.link, err = inherit(h.Env); err == nil {
			go h.listen(h.current)
		}
		return err
	}
	mountpoint.OutlastDevice()
	h.secret, h.env = rand.Text(), h.Env
	if h.stash, err = stash.Create(); err != nil {
		return err
	}
	if h.abandoned, h.alive, err = os.Pipe(); err != nil {
		return err
	}
	h.current, err = h.startPeer(program, First)
	return err
}

func (h *holder) startPeer(program *os.File, part Part) (*peer, error) {
	process, l, err := h.start(program, part)
	if err != nil {
		return nil, err
	}
	p := &peer{link: l, process: process, program: program}
	go h.listen(p)
	return p, nil
}

func (h *holder) listen(p *peer) {
	for {
		m, err := p.receive()
		if err != nil {
			break
		}
		h.events <- event{p, &m}
	}
	if _ = p.Close(); p.process != nil {
		_ = p.process.Wait() // its state says how it ended
	}
	h.events <- event{from: p}
}

// code is -1 for a server that was killed, or is not known not to have been.
func (p *peer) code() int {
	if p.process == nil {
		return -1
	}
	return p.process.ProcessState.ExitCode()
}

func (p *peer) how() string {
	if p.process == nil {
		return "an unknown status"
	}
	return p.process.ProcessState.String()
}

func (h *holder) hear(from *peer, m message) {
	switch {
	case from == h.candidate && m.Say == sayReady:
		from.ready = true
		h.current.send(message{Say: sayYield, Attempt: from.attempt})
	case from == h.candidate && m.Say == sayUnfit:
		from.unfit = m.Why
	case from != h.current:
	case m.Say == sayMounted:
		h.connection = m.file
		h.Mounted()
	case m.Say == sayServing:
		from.serving = time.Now()
	case m.Say == sayEnding:
		from.ending = true
	case m.Say == sayStopping:
		h.stopping = true
		h.dismissCandidate()
	case m.Say == sayCancel && h.candidate != nil && h.candidate.attempt == m.Attempt:
		h.dismissCandidate()
	case m.Say == sayReplace:
		if err := h.startCandidate(m); err != nil {
			from.send(message{Say: sayUnfit, Attempt: m.Attempt, Why: err.Error()})
			_ = m.file.Close()
		}
	}
}

func (h *holder) startCandidate(m message) (err error) {
	if h.stopping || h.candidate != nil {
		return errors.New("the mount is being stopped or taken over already")
	}
	if h.candidate, err = h.startPeer(m.file, Candidate); err == nil {
		h.candidate.attempt = m.Attempt
		h.candidate.send(message{Say: sayCheck, Session: m.Session})
	}
	return err
}

// dismissCandidate leaves one that is ready if the mount is stopping, as the server may have yielded to it.
func (h *holder) dismissCandidate() {
	if c := h.candidate; c != nil && (!c.ready || !h.stopping) {
		h.current.send(message{Say: sayUnfit, Attempt: c.attempt, Why: "it was called off"})
		h.candidate, _, _ = nil, c.process.Process.Kill(), c.program.Close()
	}
}

// succeed follows the end of the current server, and reports whether the mount is over.
func (h *holder) succeed() (over bool, err error) {
	last := h.current
	settled := !last.serving.IsZero() && time.Since(last.serving) >= settledAfter
	if settled {
		h.failures, h.shortLives, h.previous, _ = 0, 0, nil, h.previous.Close()
	}
	if next := h.candidate; next != nil && next.ready && !last.ending {
		_ = h.previous.Close() // there may be none
		h.current, h.candidate, h.previous, h.failures, h.shortLives = next, nil, last.program, 0, 0
		if next.send(message{Say: sayGo}); h.stopping {
			next.send(message{Say: sayStop})
		}
		return false, nil
	}
	h.dismissCandidate()
	switch code := last.code(); {
	case code == 0 && (last.ending || h.connection == nil), last.ending && last.process == nil:
		return true, nil
	case code > 0 && (last.ending || h.connection == nil):
		return true, ExitError(code)
	case h.stopping && code < 0 || last.ending || h.connection == nil:
		return true, fmt.Errorf("the serving process ended with %s: writes that were not synced or closed may be lost", last.how())
	}
	h.Log.Error(Died, "how", last.how())
	if h.shortLives++; last.code() > 0 || last.serving.IsZero() {
		h.failures++
	} else {
		h.failures = 0
	}
	return h.restart(last.program)
}

func (h *holder) restart(program *os.File) (over bool, err error) {
	for ; h.failures < maxFailures && h.shortLives < maxShortLives; h.failures++ {
		if h.failures >= fallBackAfter && h.previous != nil {
			h.Log.Error("going back to the program that served before the takeover")
			program, h.previous, _ = h.previous, nil, program.Close()
		}
		if h.failures > 1 {
			time.Sleep(time.Duration(h.failures) * failurePause)
		}
		if h.current, err = h.startPeer(program, Successor); err == nil {
			if h.stopping { // the last one failed as it stopped
				h.current.send(message{Say: sayStop})
			}
			return false, nil
		}
	}
	return true, errors.Join(err, errors.New("the serving process keeps dying, so every call on the mount now fails, and writes that were not synced or closed may be lost: see the log above, and mount again"))
}
