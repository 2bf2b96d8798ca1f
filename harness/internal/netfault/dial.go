package netfault

import (
	"context"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// A dialer sends "NAME ADDRESS\n", and the switch answers with one of these bytes.
const (
	connected byte = iota
	refused
)

// Network dials through the switch at address, as the node with this name.
func Network(address, name string) rpc.Network { return port{address: address, name: name} }

// port is one node's connection to a switch.
type port struct {
	rpc.TCP
	address, name string
}

func (p port) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := p.TCP.Dial(ctx, p.address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var answer [1]byte
	if _, err = fmt.Fprintln(conn, p.name, address); err == nil {
		_, err = io.ReadFull(conn, answer[:])
	}
	switch {
	case !stop():
		err = ctx.Err()
	case err != nil:
		err = syscall.ETIMEDOUT
	case answer[0] == refused:
		err = syscall.ECONNREFUSED
	default:
		return conn, nil
	}
	_ = conn.Close()
	return nil, fmt.Errorf("dial tcp %s: %w", address, err)
}
