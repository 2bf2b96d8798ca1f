package rpc

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// Caller sends calls somewhere: a Client to one server, a nameservice to
// whichever NameNode is active.
type Caller interface {
	Call(ctx context.Context, method string, request, reply proto.Message) error
}

// Method names a call and ties its request and reply types, both generated
// messages. The name is part of the wire format.
type Method[Request, Reply any] string

// Call sends request and waits for the reply.
func (m Method[Request, Reply]) Call(ctx context.Context, to Caller, request *Request) (*Reply, error) {
	reply := new(Reply)
	if err := to.Call(ctx, string(m), any(request).(proto.Message), any(reply).(proto.Message)); err != nil {
		return nil, err
	}
	return reply, nil
}

// Handle serves the method, each call in its own goroutine. Its context ends
// when the caller gives up or the connection ends. Call it before Serve.
func (m Method[Request, Reply]) Handle(s *Server, serve func(context.Context, *Request) (*Reply, error)) {
	s.methods[string(m)] = func(ctx context.Context, body []byte) (proto.Message, error) {
		request := new(Request)
		// Parts of a request can be stored, and what is unknown in them has no bound.
		if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, any(request).(proto.Message)); err != nil {
			return nil, errs.Invalid.Errorf("bad %s request: %w", m, err)
		}
		reply, err := serve(ctx, request)
		return any(reply).(proto.Message), err
	}
}
