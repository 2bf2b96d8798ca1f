// Package web is the HTTP side of a daemon or a mount: its health, its metrics
// and, on a NameNode, the status page.
//
// Nothing here changes anything. Without the token a caller learns only whether
// the process is well. The token is never put in a cookie, as a browser would send
// that to every port of the host. Beyond loopback it is served over TLS alone.
package web

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	// maxConnections is kept by closing the oldest, so that idle ones lock nobody out.
	maxConnections = 128
	maxHeaderBytes = 8 << 10
	readTimeout    = 5 * time.Second
	writeTimeout   = 15 * time.Second
	idleTimeout    = 90 * time.Second
	// healthLasts bounds the work that callers without the token can cause.
	healthLasts = 500 * time.Millisecond
)

// Site is what one process serves.
type Site struct {
	// Token returns what guards all but health. While that is empty, only health is served.
	Token func() string
	// TLS is used on any address but a loopback one.
	TLS     *tls.Config
	Log     *slog.Logger
	Healthy func(context.Context) bool
	Metrics http.Handler
	// Page is nil except on a NameNode.
	Page http.Handler
}

// Serve answers on l, which listens on address, until ctx ends.
func (s Site) Serve(ctx context.Context, l net.Listener, address string) error {
	if !Loopback(address) {
		if s.TLS == nil {
			_ = l.Close()
			return fmt.Errorf("%s is not a loopback address, so it needs TLS: set credentials under [security]", address)
		}
		l = tls.NewListener(l, s.TLS)
	}
	open := Connections{Max: maxConnections}
	server := &http.Server{
		Handler: s.routes(ctx), ConnState: open.Note, Protocols: new(http.Protocols),
		BaseContext: func(net.Listener) context.Context { return ctx },
		// Anyone who reaches the port could fill the log.
		ErrorLog:       slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		MaxHeaderBytes: maxHeaderBytes, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
	}
	server.Protocols.SetHTTP1(true)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err := server.Serve(l)
	_ = server.Close()
	if open.serving.Wait(); ctx.Err() != nil {
		return nil
	}
	return err
}

func (s Site) routes(ctx context.Context) http.Handler {
	healthy := Recent(healthLasts, func() bool { return s.Healthy(ctx) })
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if healthy() {
			fmt.Fprintln(w, "ok")
		} else {
			http.Error(w, "unwell", http.StatusServiceUnavailable)
		}
	})
	mux.Handle("GET /metrics", s.guard(s.Metrics))
	if s.Page != nil {
		mux.Handle("GET /{$}", s.guard(s.Page))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		mux.ServeHTTP(w, r)
	})
}

func (s Site) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given := r.URL.Query().Get(tokenParameter)
		if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
			given = token
		}
		if token := s.Token(); token == "" || subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "This needs the token: use the link that 'steadfs status --link' prints, or send the file web-token as a bearer token.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Recent returns a function that calls get, one call at a time, unless the last
// result is younger than lasts.
func Recent[T any](lasts time.Duration, get func() T) func() T {
	var (
		mu      sync.Mutex
		last    T
		expires time.Time
	)
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().After(expires) {
			last = get()
			expires = time.Now().Add(lasts)
		}
		return last
	}
}
