package rpc

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// Caller sends calls somewhere: a Client to one server, a nameservice to
// whichever NameNode is active.
type Caller interface {
	Call(ctx context.Context, method string, request, reply proto.Message) error
}

// Method declares a call. Its request and reply types are generated messages.
type Method[Request, Reply any] struct {
	// Name is part of the wire format.
	Name string
	// Role is the least that a caller's certificate must have.
	Role credentials.Role
	// Confined means that it shows and changes nothing outside the caller's volumes. Every
	// other method is refused to a certificate that is limited to volumes.
	Confined bool
	// Lane is where it waits for its turn, and Work means that others then take turns with its caller: see turns.go.
	Lane Lane
	Work bool
}

// handler is a method that a server answers.
type handler struct {
	role           credentials.Role
	confined, work bool
	lane           Lane
	serve          func(ctx context.Context, body []byte) (proto.Message, error)
}

// Call sends request and waits for the reply.
func (m Method[Request, Reply]) Call(ctx context.Context, to Caller, request *Request) (*Reply, error) {
	reply := new(Reply)
	if err := to.Call(ctx, m.Name, any(request).(proto.Message), any(reply).(proto.Message)); err != nil {
		return nil, err
	}
	return reply, nil
}

// Handle serves the method, each call in its own goroutine. Its context ends
// when the caller gives up or the connection ends. Call it before Serve.
func (m Method[Request, Reply]) Handle(s *Server, serve func(context.Context, *Request) (*Reply, error)) {
	if !credentials.Node.Covers(m.Role) {
		panic(fmt.Sprintf("the method %q does not say who may call it", m.Name))
	}
	s.methods[m.Name] = handler{m.Role, m.Confined, m.Work, m.Lane, func(ctx context.Context, body []byte) (proto.Message, error) {
		request := new(Request)
		// Parts of a request can be stored, and what is unknown in them has no bound.
		if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, any(request).(proto.Message)); err != nil {
			return nil, errs.Invalid.Errorf("bad %s request: %w", m.Name, err)
		}
		reply, err := serve(ctx, request)
		return any(reply).(proto.Message), err
	}}
}
