package activity

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Event is an entry of the audit log.
type Event struct {
	Time time.Time `json:"time"`
	Txid uint64    `json:"txid"`
	// UID and User are absent if the client did not say.
	UID         *uint32 `json:"uid,omitempty"`
	User        string  `json:"user,omitempty"`
	Host        string  `json:"host"`
	Session     uint64  `json:"session"`
	Certificate string  `json:"certificate"`
	// Action is remove, rename, chmod, chown or setfacl.
	Action    string `json:"action"`
	Path      string `json:"path"`
	Inode     uint64 `json:"inode"`
	Directory bool   `json:"directory"`
	// From and To are modes in octal, or owners as UID:GID. For a rename, To is the new path.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// Log reads the audit log, oldest first, and remembers how far it has come.
type Log struct {
	// Filter says what to look for.
	Filter *wire.EventsRequest
	// DroppedUntil is when the last event that the log has dropped happened; zero if it has dropped none.
	DroppedUntil time.Time
	// Gap means that events were dropped between the last two pages.
	Gap bool

	names Names
}

// Next returns one page, which may be empty, and whether there are more now.
func (l *Log) Next(ctx context.Context, active rpc.Caller) (events []Event, more bool, err error) {
	page, err := wire.ReadEvents.Call(ctx, active, l.Filter)
	if err != nil {
		return nil, false, err
	}
	if l.Filter.After, l.Gap = page.After, page.Gap; page.DroppedUntilUnixMs != 0 {
		l.DroppedUntil = time.UnixMilli(page.DroppedUntilUnixMs)
	}
	if l.names == nil {
		l.names = Names{}
	}
	for _, e := range page.Events {
		event := Event{
			Time: time.UnixMilli(e.UnixMs).UTC(), Txid: e.Txid, UID: e.Uid, Host: e.Host, Session: e.Session, Certificate: e.Certificate,
			Action: strings.ToLower(e.Kind.String()), Path: string(e.Path), Inode: e.Inode, Directory: e.Mode&syscall.S_IFMT == syscall.S_IFDIR, To: string(e.NewPath),
		}
		if e.Uid != nil {
			event.User = l.names.Of(*e.Uid)
		}
		switch v := e.Values; {
		case e.Kind == wire.Event_CHMOD && len(v) == 1:
			event.From, event.To = fmt.Sprintf("%04o", e.Mode&0o7777), fmt.Sprintf("%04o", v[0])
		case e.Kind == wire.Event_CHOWN && len(v) == 4:
			event.From, event.To = fmt.Sprintf("%d:%d", v[0], v[1]), fmt.Sprintf("%d:%d", v[2], v[3])
		}
		events = append(events, event)
	}
	return events, page.More, nil
}
