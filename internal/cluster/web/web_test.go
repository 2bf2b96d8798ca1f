package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const secret = "what only the token shows"

func testSite(token string) Site {
	private := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, secret) })
	return Site{
		Token: func() string { return token }, Log: slog.New(slog.DiscardHandler),
		Healthy: func(context.Context) bool { return true }, Metrics: private, Page: private,
	}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// serve runs s on loopback, as if that were the configured address.
func serve(t *testing.T, s Site, configured string) (address string) {
	l, done := listen(t), make(chan error)
	go func() { done <- s.Serve(t.Context(), l, configured) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return l.Addr().String()
}

func ask(t *testing.T, client *http.Client, method, url, authorization string) (int, string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), method, url, nil)
	request.Header.Set("Authorization", authorization)
	request.Close = true
	reply, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reply.Body.Close() }()
	body, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(body)
}

func TestOnlyHealthNeedsNoToken(t *testing.T) {
	guarded, tokenless := "http://"+serve(t, testSite("key"), "127.0.0.1:1"), "http://"+serve(t, testSite(""), "127.0.0.1:1")
	for _, c := range []struct {
		method, url, authorization string
		want                       int
	}{
		{"GET", guarded + "/healthz", "", 200},
		{"GET", Link(guarded, "key"), "", 200},
		{"GET", guarded + "/metrics", "Bearer key", 200},
		{"GET", guarded + "/", "", 401},
		{"GET", guarded + "/metrics", "", 401},
		{"GET", Link(guarded, "ke"), "", 401},
		{"GET", guarded + "/metrics", "Bearer keys", 401},
		{"GET", guarded + "/metrics", "Basic key", 401},
		{"GET", Link(tokenless, ""), "", 401},
		{"POST", guarded + "/", "Bearer key", 405},
		{"GET", guarded + "/debug/pprof/", "Bearer key", 404},
		{"GET", guarded + "/metrics", strings.Repeat("x", 2*maxHeaderBytes), 431},
	} {
		code, body := ask(t, http.DefaultClient, c.method, c.url, c.authorization)
		if code != c.want || strings.Contains(body, secret) != (code == 200 && !strings.HasSuffix(c.url, "healthz")) {
			t.Errorf("%s %s with %.20q: got %d %q, want %d", c.method, c.url, c.authorization, code, body, c.want)
		}
	}
}

func TestIdleConnectionsLockNobodyOut(t *testing.T) {
	address := serve(t, testSite("key"), "127.0.0.1:1")
	idle := make([]net.Conn, 3*maxConnections)
	for i := range idle {
		var err error
		if idle[i], err = net.Dial("tcp", address); err != nil {
			t.Fatal(err)
		}
		defer func() { _ = idle[i].Close() }()
	}
	if code, _ := ask(t, http.DefaultClient, "GET", "http://"+address+"/metrics", "Bearer key"); code != 200 {
		t.Errorf("got %d", code)
	}
	soon := time.Now().Add(readTimeout / 2)
	for i, conn := range idle[:len(idle)-maxConnections] {
		_ = conn.SetReadDeadline(soon)
		if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("connection %d is still open", i)
		}
	}
}

func TestBeyondLoopbackItIsTLSOrNothing(t *testing.T) {
	const outside = "nn1.example:9870"
	site := testSite("key")
	if err := site.Serve(t.Context(), listen(t), outside); err == nil || !strings.Contains(err.Error(), "credentials") {
		t.Errorf("with no certificate: %v", err)
	}
	lender := httptest.NewTLSServer(nil) // of a certificate, and a client that trusts it
	defer lender.Close()
	site.TLS = &tls.Config{Certificates: lender.TLS.Certificates}
	address := serve(t, site, outside)
	if _, body := ask(t, lender.Client(), "GET", Link("https://"+address, "key"), ""); body != secret {
		t.Errorf("over TLS: %q", body)
	}
	if code, _ := ask(t, http.DefaultClient, "GET", Link("http://"+address, "key"), ""); code != http.StatusBadRequest {
		t.Errorf("in the clear: %d", code)
	}
}

func TestURL(t *testing.T) {
	for address, want := range map[string]string{
		"": "", "127.0.0.1:80": "http://127.0.0.1:80", "[::1]:80": "http://[::1]:80", "localhost:80": "http://localhost:80",
		"other.example:80": "https://other.example:80", "0.0.0.0:80": "https://a.example:80", ":80": "https://a.example:80",
	} {
		if got := URL(config.Node{Address: "a.example:1", WebAddress: address}); got != want {
			t.Errorf("%q gives %q, not %q", address, got, want)
		}
	}
}
