package holder

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// holderPause spaces out the holders that a server starts.
const holderPause = 100 * time.Millisecond

// Server is the serving process's side. It is safe for concurrent use.
type Server struct {
	// Part is one that serves.
	Part    Part
	stop    context.CancelFunc
	unwatch func() bool
	// orders has a candidate's. The holder sends two.
	orders chan message

	mu sync.Mutex
	kit
	link *link
	// hasTurn means that the mount is this process's to keep.
	hasTurn, serving, stopping bool
	attempt                    int
	// answer gets the answer to the present attempt. It is nil while there is none.
	answer chan message
}

// Join is for a process whose part is a server's. The context ends when the mount is to stop.
func Join(ctx context.Context, env []string, log *slog.Logger) (_ context.Context, s *Server, err error) {
	s = &Server{Part: OwnPart(), orders: make(chan message, 2)}
	if s.kit, s.link, err = inherit(env); err != nil {
		return nil, nil, err
	}
	ctx, s.stop = context.WithCancel(ctx)
	s.hasTurn = s.Part == Successor
	s.unwatch = context.AfterFunc(ctx, func() { s.say(sayStopping, func() { s.stopping = true }) })
	go s.listen(s.link, log)
	return ctx, s, nil
}

// Leave comes before the process ends its context of its own accord, which is no order to stop the mount.
func (s *Server) Leave() { s.unwatch() }

// Stash is the file of the mount's stash. A candidate may only check it.
func (s *Server) Stash() *os.File { return s.stash }

// Abandoned reads as ended once neither a server nor a holder is left.
func (s *Server) Abandoned() *os.File { return s.abandoned }

// Connection is the mount's, unless this is the first server.
func (s *Server) Connection() *os.File { return s.connection }

// Secret is what SecretOf gives.
func (s *Server) Secret() string { return s.secret }

func (s *Server) listen(l *link, log *slog.Logger) {
	for l != nil {
		m, err := l.receive()
		switch {
		case err != nil:
			_ = l.Close()
			s.answered(message{Say: sayUnfit, Why: "the mount's holder has died: try again"}, true)
			l = s.replaceHolder(log)
		case m.Say == sayStop:
			s.stop()
		case m.Say == sayGo:
			s.mu.Lock()
			s.hasTurn = true
			s.mu.Unlock()
			fallthrough
		case m.Say == sayCheck:
			s.orders <- m
		case m.Say == sayYield || m.Say == sayUnfit:
			s.answered(m, false)
		}
	}
	s.stop()
	close(s.orders)
}

func (s *Server) answered(m message, always bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.answer != nil && (always || m.Attempt == s.attempt) {
		s.answer <- m
		s.answer = nil
	}
}

// replaceHolder returns nil if there is no mount to keep.
func (s *Server) replaceHolder(log *slog.Logger) *link {
	for pause := holderPause; ; pause = min(2*pause, time.Minute) {
		l, err := s.startHolder()
		if err == nil {
			if l != nil {
				log.Warn("the mount's holder has died, and another has been started")
				time.Sleep(pause)
			}
			return l
		}
		log.Error("cannot start another holder, so a crash would end the mount", "error", err)
		time.Sleep(pause)
	}
}

func (s *Server) startHolder() (*link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasTurn || s.stopping {
		return nil, nil
	}
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer func() { _ = program.Close() }()
	process, l, err := s.start(program, Replacement)
	if err != nil {
		return nil, err
	}
	go func() { _ = process.Wait() }() // its link reports its end
	if s.link = l; s.serving {
		l.send(message{Say: sayServing})
	}
	return l, nil
}

func (s *Server) say(what string, change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.link.send(message{Say: what})
}

// AwaitTurn has a candidate check that it could go on with the mount's session, and returns
// once the last server has ended. For any other part it returns at once.
func (s *Server) AwaitTurn(check func(ids.Session) error) error {
	if s.Part != Candidate {
		return nil
	}
	// It waits even if it is told to stop, as the last server may have yielded to it.
	for m := range s.orders {
		if m.Say == sayGo {
			return nil
		}
		if err := check(m.Session); err != nil {
			s.link.send(message{Say: sayUnfit, Why: err.Error()})
			return err
		}
		s.say(sayReady, func() {})
	}
	return errors.New("the takeover was called off")
}

// Mounted gives the holder the connection of the mount that the first server has made.
func (s *Server) Mounted(connection *os.File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connection, s.hasTurn = connection, true
	s.link.send(message{Say: sayMounted, file: connection})
}

// Serving says that requests are being answered.
func (s *Server) Serving() { s.say(sayServing, func() { s.serving = true }) }

// Ending says that the process is about to exit, and that no other is to follow it.
func (s *Server) Ending() { s.say(sayEnding, func() { s.stopping = true }) }

// Replace starts a program as a candidate. If that gets ready, it calls yield and exits the process.
func (s *Server) Replace(ctx context.Context, program *os.File, session ids.Session, yield func()) error {
	answer := make(chan message, 1)
	s.mu.Lock()
	if s.answer != nil {
		s.mu.Unlock()
		return errors.New("another takeover is under way")
	}
	s.attempt++
	s.answer = answer
	attempt := s.attempt
	s.link.send(message{Say: sayReplace, Attempt: attempt, Session: session, file: program})
	s.mu.Unlock()

	m := message{Why: "it was not ready in time"}
	select {
	case m = <-answer:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.Say == sayYield && !s.stopping {
		yield()
		os.Exit(0) //nolint:gocritic // nothing else of this process may run once it has yielded
	}
	if s.attempt == attempt {
		s.answer = nil
	}
	s.link.send(message{Say: sayCancel, Attempt: attempt})
	return errors.New("the new process cannot serve, and the old one goes on: " + cmp.Or(m.Why, "the mount is being stopped"))
}
