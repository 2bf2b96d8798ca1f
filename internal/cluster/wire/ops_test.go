package wire

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Each field that names an inode, a session or many items must show in the descriptor,
// or the NameNode would let it through unchecked.
func TestEveryDescriptorAccountsForItsRequest(t *testing.T) {
	const marker = 77
	// An operator may evict any session, and GetExtents only reads a session's fence.
	anySession := []string{"Evict", "GetExtents"}
	for name, d := range Ops {
		fields := d.NewRequest().ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			field, request := fields.Get(i), d.NewRequest()
			m := request.ProtoReflect()
			switch n := string(field.Name()); {
			case field.IsList():
				list := m.Mutable(field).List()
				if list.Append(list.NewElement()); d.Items(request) != 1 {
					t.Errorf("%s does not bound its %s", name, n)
				}
			case slices.Contains([]string{"inode", "parent", "new_parent", "source"}, n):
				m.Set(field, protoreflect.ValueOfUint64(marker))
				if !slices.ContainsFunc(d.Uses(request), func(u Use) bool { return u.Inode == marker }) {
					t.Errorf("%s does not say how it uses its %s", name, n)
				}
			case n == "call" || n == "lock" && fields.ByName("call") == nil:
				m = m.Mutable(field).Message()
				field = m.Descriptor().Fields().ByName("session")
				fallthrough
			case n == "session" && !slices.Contains(anySession, d.Label):
				m.Set(field, protoreflect.ValueOfUint64(marker))
				if id, acts := d.Session(request); !acts || id != marker {
					t.Errorf("%s does not say that it acts for the session in its %s", name, n)
				}
			}
		}
		if d.Effect == Reads && (fields.ByName("call") != nil || slices.ContainsFunc(d.Uses(d.NewRequest()), func(u Use) bool { return u.Changes })) {
			t.Errorf("%s is declared to read, but changes something", name)
		}
	}
}
