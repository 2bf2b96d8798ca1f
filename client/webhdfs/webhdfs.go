// Package webhdfs is a gateway that speaks Hadoop's WebHDFS protocol.
//
// It keeps nothing between requests, so any gateway can answer any request, the
// second step of a redirect included. Every request proves who sent it, and runs
// with that user's permissions. A body is stored out of sight until all of it has
// come and is durable. A query can hold a token, so none is ever logged.
package webhdfs

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/web"
)

const (
	prefix = "/webhdfs/v1"

	maxConnections = 2048
	maxRequests    = 512
	// maxWaiting leaves connections over for idle callers and newcomers.
	maxWaiting = 1024
	// maxHeader has room for the largest xattr, in hex.
	maxHeader = 144 << 10
	// bufferSize is the most of a body that one request holds.
	bufferSize = 256 << 10

	headerPatience = 10 * time.Second
	idlePatience   = time.Minute
	// stallPatience is long because a job may compute between two writes.
	stallPatience = 10 * time.Minute
	stopPatience  = 10 * time.Second
	// queuePatience is less than Hadoop's client waits for an answer.
	queuePatience = 50 * time.Second
)

// Options describes a gateway.
type Options struct {
	// Bundle verifies callers. It is nil in a cluster that has no credentials.
	Bundle *credentials.Bundle
	// TLS needs a Bundle.
	TLS           bool
	TrustUserName bool
	// Layout is the cluster's default.
	Layout ids.Layout
	Log    *slog.Logger
}

type gateway struct {
	Options
	client      *vfs.Client
	requests    queue
	turns       turns
	connections web.Connections
}

// connKey finds a request's net.Conn in its context.
type connKey struct{}

// Serve answers requests until ctx ends, and then gives those in progress ten seconds.
func Serve(ctx context.Context, listener net.Listener, client *vfs.Client, options Options) error {
	g := &gateway{Options: options, client: client, requests: newQueue(maxRequests, maxWaiting, queuePatience), turns: newTurns(), connections: web.Connections{Max: maxConnections}}
	server := &http.Server{
		Handler: g, ConnState: g.connections.Note,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		MaxHeaderBytes: maxHeader, ReadHeaderTimeout: headerPatience, ReadTimeout: stallPatience, IdleTimeout: idlePatience,
		ErrorLog: slog.NewLogLogger(options.Log.Handler(), slog.LevelDebug),
	}
	if options.TLS {
		config := options.Bundle.MutualTLS()
		config.MinVersion = tls.VersionTLS12 // all that Hadoop offers by default
		listener = tls.NewListener(listener, config)
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopPatience)
	defer cancel()
	if server.Shutdown(grace) != nil {
		options.Log.Warn("breaking off the requests that are still running")
		_ = server.Close() // it fails only to close the listener again
	}
	<-failed
	return nil
}

type operation struct {
	method string
	run    func(*call) error
}

var operations = map[string]operation{
	"OPEN":                          {http.MethodGet, (*call).open},
	"GETFILESTATUS":                 {http.MethodGet, (*call).getFileStatus},
	"GETFILELINKSTATUS":             {http.MethodGet, (*call).getFileLinkStatus},
	"LISTSTATUS":                    {http.MethodGet, (*call).listStatus},
	"LISTSTATUS_BATCH":              {http.MethodGet, (*call).listStatusBatch},
	"GETCONTENTSUMMARY":             {http.MethodGet, (*call).getContentSummary},
	"GETFILEBLOCKLOCATIONS":         {http.MethodGet, (*call).getFileBlockLocations},
	"GETHOMEDIRECTORY":              {http.MethodGet, (*call).getHomeDirectory},
	"GETTRASHROOT":                  {http.MethodGet, (*call).getTrashRoot},
	"GETSERVERDEFAULTS":             {http.MethodGet, (*call).getServerDefaults},
	"GETSTATUS":                     {http.MethodGet, (*call).getStatus},
	"CHECKACCESS":                   {http.MethodGet, (*call).checkAccess},
	"GETXATTRS":                     {http.MethodGet, (*call).getXattrs},
	"LISTXATTRS":                    {http.MethodGet, (*call).listXattrs},
	"GETACLSTATUS":                  {http.MethodGet, (*call).getACLStatus},
	"GETDELEGATIONTOKEN":            {http.MethodGet, (*call).getDelegationToken},
	"GETQUOTAUSAGE":                 {http.MethodGet, (*call).getQuotaUsage},
	"GETSNAPSHOTDIFF":               {http.MethodGet, (*call).getSnapshotDiff},
	"GETSNAPSHOTLIST":               {http.MethodGet, (*call).getSnapshotList},
	"GETSNAPSHOTTABLEDIRECTORYLIST": {http.MethodGet, (*call).getSnapshottableDirectoryList},
	"CREATE":                        {http.MethodPut, (*call).create},
	"MKDIRS":                        {http.MethodPut, (*call).mkdirs},
	"RENAME":                        {http.MethodPut, (*call).rename},
	"SETOWNER":                      {http.MethodPut, (*call).setOwner},
	"SETPERMISSION":                 {http.MethodPut, (*call).setPermission},
	"SETTIMES":                      {http.MethodPut, (*call).setTimes},
	"SETXATTR":                      {http.MethodPut, (*call).setXattr},
	"REMOVEXATTR":                   {http.MethodPut, (*call).removeXattr},
	"SETACL":                        {http.MethodPut, (*call).setACL},
	"MODIFYACLENTRIES":              {http.MethodPut, (*call).modifyACLEntries},
	"REMOVEACLENTRIES":              {http.MethodPut, (*call).removeACLEntries},
	"REMOVEDEFAULTACL":              {http.MethodPut, (*call).removeDefaultACL},
	"REMOVEACL":                     {http.MethodPut, (*call).removeACL},
	"RENEWDELEGATIONTOKEN":          {http.MethodPut, (*call).renewDelegationToken},
	"CANCELDELEGATIONTOKEN":         {http.MethodPut, (*call).cancelDelegationToken},
	"SETQUOTA":                      {http.MethodPut, (*call).setQuota},
	"ALLOWSNAPSHOT":                 {http.MethodPut, (*call).allowSnapshot},
	"DISALLOWSNAPSHOT":              {http.MethodPut, (*call).disallowSnapshot},
	"CREATESNAPSHOT":                {http.MethodPut, (*call).createSnapshot},
	"RENAMESNAPSHOT":                {http.MethodPut, (*call).renameSnapshot},
	"APPEND":                        {http.MethodPost, (*call).append},
	"CONCAT":                        {http.MethodPost, (*call).concat},
	"TRUNCATE":                      {http.MethodPost, (*call).truncate},
	"DELETESNAPSHOT":                {http.MethodDelete, (*call).deleteSnapshot},
	"DELETE":                        {http.MethodDelete, (*call).delete},
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	c := &call{gateway: g, ctx: r.Context(), w: w, r: r}
	c.finish(c.run())
}

func (c *call) run() (err error) {
	path, ours := strings.CutPrefix(c.r.URL.Path, prefix)
	if !ours || path != "" && path[0] != '/' {
		return notFound.errorf("this is a WebHDFS gateway: its paths start with %s/", prefix)
	}
	c.path = "/" + strings.Trim(path, "/")
	if err := c.parseQuery(); err != nil {
		return err
	}
	c.op = strings.ToUpper(c.query.Get("op"))
	if err := c.authenticate(); err != nil {
		return err
	}
	defer c.connections.Spare(c.ctx.Value(connKey{}).(net.Conn))()
	op, known := operations[c.op]
	switch {
	case c.op == "" || known && op.method != c.r.Method:
		return badParameter("op", c.op+" is not a valid "+c.r.Method+" operation.")
	case !known:
		return unsupported.errorf("%s is not supported", c.op)
	case c.readOnly && op.method != http.MethodGet && !c.aboutToken():
		return errs.ReadOnly
	}
	if err := c.requests.enter(c.ctx); err != nil {
		return err
	}
	defer c.requests.leave()
	if err := c.checkCancelled(); err != nil {
		return err
	}
	return op.run(c)
}
