package netfault

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// intercept ends the TLS of a calls channel on both sides of the switch, where
// each end sees the switch's certificate. Other channels pass as they are.
func (c *circuit) intercept(cluster rpc.Endpoint, client *net.TCPConn, server net.Conn) {
	greeting := make([]byte, 1024)
	n, _ := client.Read(greeting) // it is one write; a failure comes again
	replayed := replay{client, io.MultiReader(bytes.NewReader(greeting[:n]), client)}
	if !bytes.Contains(greeting[:n], []byte(string(cluster.Cluster)+rpc.CallsChannel)) {
		c.join(replayed, server)
		return
	}
	// The server first, so that a frozen one leaves the dialer waiting.
	cluster.Network = dialled{conn: server}
	far, err := cluster.Dial(c.ctx, server.RemoteAddr().String(), rpc.CallsChannel)
	if err != nil {
		return
	}
	defer func() { _ = far.Close() }()
	front := cluster.Server(slog.New(slog.DiscardHandler))
	front.HandleChannel(rpc.CallsChannel, func(_ context.Context, near net.Conn) { c.join(near, far) })
	front.ServeConn(c.ctx, replayed)
}

// replay is a connection with its first bytes put back.
type replay struct {
	*net.TCPConn
	all io.Reader
}

func (r replay) Read(p []byte) (int, error) { return r.all.Read(p) }

// dialled is a network whose one connection is made already.
type dialled struct {
	rpc.Network
	conn net.Conn
}

func (d dialled) Dial(context.Context, string) (net.Conn, error) { return d.conn, nil }
