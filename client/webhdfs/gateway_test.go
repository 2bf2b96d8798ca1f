package webhdfs_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/client/webhdfs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

// Users are given by number, so that no test depends on the host's accounts.
const root, alice, bob = "0:0", "7001:7001", "7002:7002"

var cluster *clustertest.Cluster

func TestMain(m *testing.M) {
	var err error
	if cluster, err = clustertest.Start(); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := errors.Join(cluster.Stop(), goleak.Find()); err != nil {
		log.Fatal(err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%.2000s", diff)
	}
}

func noise(n int) string {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it cannot fail
	return string(p)
}

// caller talks to a gateway about a directory of its test's own.
type caller struct {
	*testing.T
	address, url, dir string
	proof             string // part of each query
	http              *http.Client
	handled           chan struct{} // a token for each connection that the gateway has closed
}

type watchedListener struct {
	net.Listener
	closed chan struct{}
}

type watchedConn struct {
	net.Conn
	closed chan struct{}
}

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return watchedConn{conn, l.closed}, err
}

func (c watchedConn) Close() error {
	select {
	case c.closed <- struct{}{}:
	default:
	}
	return c.Conn.Close()
}

func nodeBundle() *credentials.Bundle { return credentials.At(cluster.Config.Security.Credentials) }

// serve starts a gateway, and makes a directory that anyone may write.
func serve(t *testing.T, options webhdfs.Options) caller {
	env := cluster.Env("")
	inodes, err := vfs.Connect(t.Context(), env, vfs.Options{})
	must(t, err)
	name := fmt.Sprint(path.Base(t.Name()), rand.Uint32())
	_, err = inodes.Make(t.Context(), vfs.Root, name, vfs.Node{Mode: 0o40777})
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c := caller{T: t, address: listener.Addr().String(), dir: "/" + name, handled: make(chan struct{}, 1)}
	c.url = map[bool]string{false: "http://", true: "https://"}[options.TLS] + c.address + "/webhdfs/v1"
	options.Log, options.Layout, options.Bundle = env.Log, env.Config.Storage.Layout.Layout, nodeBundle()
	ended := make(chan error)
	go func() { ended <- webhdfs.Serve(t.Context(), watchedListener{listener, c.handled}, inodes, options) }()
	t.Cleanup(func() { must(t, errors.Join(<-ended, inodes.Close())) })
	return c.holding(nil)
}

// start gives Alice a gateway that believes her.
func start(t *testing.T) caller { return serve(t, webhdfs.Options{TrustUserName: true}).as(alice) }

func (c caller) as(user string) caller { return c.with("user.name=" + user) }

func (c caller) with(proof string) caller {
	c.proof = proof
	return c
}

// holding shows a bundle's certificate, or none.
func (c caller) holding(bundle *credentials.Bundle) caller {
	config := &tls.Config{RootCAs: nodeBundle().ClientTLS().RootCAs}
	if bundle != nil {
		config = bundle.ClientTLS()
	}
	transport := &http.Transport{TLSClientConfig: config}
	context.AfterFunc(c.Context(), transport.CloseIdleConnections)
	c.http = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return c
}

func issue(t *testing.T, id credentials.Identity) *credentials.Bundle {
	authority, err := credentials.OpenAuthority(filepath.Join(cluster.Dir, credentials.AuthorityDir))
	must(t, err)
	dir := filepath.Join(t.TempDir(), "bundle")
	_, err = authority.Issue(dir, id, credentials.Validity)
	must(t, err)
	return credentials.At(dir)
}

func (c caller) library() *client.Client {
	library, err := client.Connect(c.Context(), cluster.ConfigFile)
	must(c.T, err)
	c.Cleanup(func() { must(c.T, library.Close()) })
	return library
}

type answer struct {
	status         int
	location, body string
}

func (c caller) send(request *http.Request) (answer, error) {
	response, err := c.http.Do(request)
	if err != nil {
		return answer{}, err
	}
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header.Get("Location"), string(body)}, errors.Join(err, response.Body.Close())
}

// request reads a line such as "PUT /f?op=CREATE", in which $ is the test's directory.
func (c caller) request(line string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(c.Context(), method, c.url+c.dir+strings.ReplaceAll(target, "$", c.dir)+"&"+c.proof, nil)
	must(c.T, err)
	return request
}

// try follows a redirect, and sends the body only there.
func (c caller) try(line, body string) (answer, error) {
	first := c.request(line)
	a, err := c.send(first)
	if err != nil || a.status != http.StatusTemporaryRedirect {
		return a, err
	}
	second, err := http.NewRequestWithContext(c.Context(), first.Method, a.location, strings.NewReader(body))
	if err != nil {
		return a, err
	}
	return c.send(second)
}

func (c caller) upload(line, body string) string {
	c.Helper()
	a, err := c.try(line, body)
	if err != nil || a.status/100 != 2 {
		c.Fatalf("%s: %d %s %v", line, a.status, a.body, err)
	}
	return a.body
}

func (c caller) ok(line string) string {
	c.Helper()
	return c.upload(line, "")
}

func (c caller) put(name, text string) {
	c.Helper()
	c.upload("PUT "+name+"?op=CREATE", text)
}

func (c caller) holds(name, want string) {
	c.Helper()
	if got := c.ok("GET " + name + "?op=OPEN"); got != want {
		c.Errorf("%s holds %d bytes, %.40q, and not %d, %.40q", name, len(got), got, len(want), want)
	}
}

func (c caller) says(line, want string) {
	c.Helper()
	equal(c.T, strings.TrimSpace(c.ok(line)), strings.ReplaceAll(want, "$", c.dir))
}

func (c caller) decode(line string, into any) {
	c.Helper()
	must(c.T, json.Unmarshal([]byte(c.ok(line)), into))
}

// refuses wants a status and an exception, as in "404 FileNotFoundException".
func (c caller) refuses(line, want string) {
	c.Helper()
	a, err := c.try(line, "body")
	must(c.T, err)
	var body struct {
		RemoteException struct{ Exception, JavaClassName, Message string }
	}
	err = json.Unmarshal([]byte(a.body), &body)
	if e := body.RemoteException; err != nil || fmt.Sprint(a.status, " ", e.Exception) != want || !strings.HasSuffix(e.JavaClassName, "."+e.Exception) || e.Message == "" {
		c.Errorf("%s: %d %s, not %s", line, a.status, a.body, want)
	}
}

type fileStatus struct {
	PathSuffix, Type, Owner, Group, Permission string
	Length, AccessTime, ModificationTime       int64
}

type fileStatuses struct {
	FileStatuses struct{ FileStatus []fileStatus }
}

func (s fileStatuses) names() (names []string) {
	for _, file := range s.FileStatuses.FileStatus {
		names = append(names, file.PathSuffix)
	}
	return names
}

func (c caller) lists(dir string, want ...string) {
	c.Helper()
	var listing fileStatuses
	c.decode("GET "+dir+"?op=LISTSTATUS", &listing)
	equal(c.T, listing.names(), want)
}

func (c caller) status(name string) fileStatus {
	c.Helper()
	var reply struct{ FileStatus fileStatus }
	c.decode("GET "+name+"?op=GETFILESTATUS", &reply)
	return reply.FileStatus
}
