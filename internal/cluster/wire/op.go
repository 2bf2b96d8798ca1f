package wire

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// Effect says what a call does to the NameNode's state.
type Effect int

// The effects.
const (
	// Reads writes no record.
	Reads Effect = iota + 1
	// Tends keeps books, or finishes or gives up work already begun. Safe mode allows it.
	Tends
	// Changes is refused in safe mode.
	Changes
)

// Use is one way in which a call touches an inode.
type Use struct {
	Inode uint64
	// Needs is what the caller must be allowed on the inode.
	Needs access.Permission
	// Changes means that the call may change the inode.
	Changes bool
	// Unlinks is a name in the directory that the call may take from its inode.
	Unlinks []byte
	// Fills means that the call is to change the file's content.
	Fills bool
	// OrRuns means that permission to execute serves as well, as running a program reads it.
	OrRuns bool
	// LetsGo means that the call only gives up what the caller has, so the inode may be out of its reach. It must then show nothing of it.
	LetsGo bool
}

// Name is a name in a directory.
type Name struct {
	Dir  uint64
	Name []byte
}

// Sight is something that an answer shows of the files, be it an error.
type Sight struct {
	// Attr is nil in an error. The NameNode marks in it the callbacks that it gives.
	Attr *Attr
	// Names are those that the answer says lead to it, or nowhere.
	Names []Name
	// Listed means that the answer shows which names the directory has.
	Listed bool
}

// Spec describes a call that the active NameNode serves. The NameNode enforces all of
// it before the call's handler runs.
type Spec[Request, Reply any] struct {
	// Role is the least that a caller's certificate must have.
	Role   credentials.Role
	Effect Effect
	// Confined opens the call to a certificate that is limited to volumes. All that it Uses must
	// lie in them, and its handler must show and change nothing else of any other volume.
	Confined bool
	// Waits means that the call is held on purpose. Every other that is Confined takes its turn with other clients'.
	Waits bool
	// Level is the feature level that the cluster must have reached, if any.
	Level uint32
	// Session is the one that the request acts for, which must be the caller's own.
	// It need not be given for a request that has a Call.
	Session func(*Request) uint64
	// Uses lists the inodes that the request names.
	Uses func(*Request) []Use
	// Items counts the elements of the request's lists, which MaxBatch bounds.
	Items func(*Request) int
	// Grows reports whether the request adds to the state, which a full disk refuses.
	Grows func(*Request) bool
	// Shows lists what the answer lets the caller see, which waits until no other client
	// can see an older state. The reply is nil for an error.
	Shows func(*Request, *Reply) []Sight
}

// Op is a call that the active NameNode serves.
type Op[Request, Reply any] struct {
	rpc.Method[Request, Reply]
	*Descriptor
	// Shows is nil for a call that shows no file.
	Shows func(*Request, *Reply) []Sight
}

// Descriptor is a Spec for code that handles calls of every type. None of its functions is nil.
type Descriptor struct {
	// Label names the call in metrics and in journal records.
	Label    string
	Confined bool
	Effect   Effect
	Level    uint32
	// NewRequest returns an empty request.
	NewRequest func() proto.Message
	// Session reports false if the request acts for no session.
	Session func(request any) (ids.Session, bool)
	Uses    func(request any) []Use
	Items   func(request any) int
	Grows   func(request any) bool
}

// Ops has every Op, by its method's name.
var Ops = map[string]*Descriptor{}

func declare[Request, Reply any](name string, s Spec[Request, Reply]) Op[Request, Reply] {
	if s.Effect == 0 || Ops[name] != nil {
		panic(fmt.Sprintf("%s has no effect, or is declared twice", name))
	}
	_, label, _ := strings.Cut(name, ".")
	Ops[name] = &Descriptor{
		Label: label, Confined: s.Confined, Effect: s.Effect, Level: s.Level, NewRequest: func() proto.Message { return any(new(Request)).(proto.Message) },
		Uses: forAny(s.Uses), Items: forAny(s.Items), Grows: forAny(s.Grows),
		Session: func(request any) (ids.Session, bool) {
			if r, ok := request.(interface{ GetCall() *Call }); ok {
				return ids.Session(r.GetCall().GetSession()), true
			}
			return ids.Session(forAny(s.Session)(request)), s.Session != nil
		},
	}
	method := rpc.Method[Request, Reply]{Name: name, Role: s.Role, Confined: s.Confined, Work: s.Uses != nil || s.Items != nil}
	switch {
	case !s.Confined || s.Waits:
	case s.Effect == Reads:
		method.Lane = rpc.ReadLane
	default:
		method.Lane = rpc.ChangeLane
	}
	return Op[Request, Reply]{method, Ops[name], s.Shows}
}

// forAny makes a function that gives the zero value if f is nil.
func forAny[Request, T any](f func(*Request) T) func(any) T {
	return func(request any) (result T) {
		if f != nil {
			result = f(request.(*Request))
		}
		return result
	}
}

func always[Request any](*Request) bool { return true }

// HolderOf returns the holder for which a request asks for callbacks, or zero.
func HolderOf(request any) ids.Holder {
	switch r := request.(type) {
	case interface{ GetHolder() uint64 }:
		return ids.Holder(r.GetHolder())
	case interface{ GetCall() *Call }:
		return ids.Holder(r.GetCall().GetHolder())
	}
	return 0
}
