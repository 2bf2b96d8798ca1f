// Package activity says who is using a cluster and who has changed what, for the
// commands top and audit and for the status page.
//
// It only reads. Its text is the users' own, so print it through overview.Printable.
// The JSON names of its types are a promise to scripts.
package activity

import (
	"cmp"
	"context"
	"fmt"
	"os/user"
	"strconv"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Top is the cluster's work in the last few seconds.
type Top struct {
	Seconds     float64 `json:"seconds"`
	Total       Rates   `json:"total"`
	Clients     []Row   `json:"clients"`
	Users       []Row   `json:"users"`
	Methods     []Row   `json:"methods"`
	Directories []Row   `json:"directories"`
	Volumes     []Row   `json:"volumes"`
	// Waits has the longest of as many as Waiting says.
	Waiting uint32 `json:"waiting"`
	Waits   []Wait `json:"waits"`
}

// Rates are each a second. The times are the NameNode's.
type Rates struct {
	Calls        float64 `json:"calls_per_second"`
	ReadBytes    float64 `json:"read_bytes_per_second"`
	WrittenBytes float64 `json:"written_bytes_per_second"`
	MeanMs       float64 `json:"mean_ms"`
	SlowestMs    float64 `json:"slowest_ms"`
}

// Others names the row of all that could not be told apart.
const Others = "(other)"

// Row is a client, a user, a method, a directory or a volume.
type Row struct {
	Name   string  `json:"name"`
	Client *Client `json:"client,omitempty"`
	UID    *uint32 `json:"uid,omitempty"`
	Rates
}

// Client is a session, or the certificate of commands that have none.
type Client struct {
	Session     uint64 `json:"session,omitempty"`
	Host        string `json:"host,omitempty"`
	Pid         int64  `json:"pid,omitempty"`
	Mountpoint  string `json:"mountpoint,omitempty"`
	Certificate string `json:"certificate,omitempty"`
}

func newClient(p *wire.Party) *Client {
	if p == nil {
		return nil
	}
	return &Client{p.Session, p.Info.GetHost(), p.Info.GetPid(), string(p.Info.GetMountpoint()), p.Certificate}
}

func (c *Client) String() string {
	switch {
	case c == nil:
		return "another client"
	case c.Session == 0:
		return "commands of " + c.Certificate
	case c.Mountpoint != "":
		return fmt.Sprintf("%s:%s (session %d)", c.Host, c.Mountpoint, c.Session)
	case c.Pid != 0:
		return fmt.Sprintf("%s pid %d (session %d)", c.Host, c.Pid, c.Session)
	}
	return fmt.Sprintf("session %d, which has ended", c.Session)
}

// Wait says that one client waits for what another has.
type Wait struct {
	// Kind is lease, directory, lock or flock.
	Kind  string `json:"kind"`
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
	// Waiter is absent for a directory. The pids are those of the processes that want and hold a lock.
	Waiter         *Client `json:"waiter,omitempty"`
	WaiterPid      uint32  `json:"waiter_pid,omitempty"`
	Holder         *Client `json:"holder"`
	HolderPid      uint32  `json:"holder_pid,omitempty"`
	WaitedMs       int64   `json:"waited_ms"`
	HolderSilentMs int64   `json:"holder_silent_ms"`
}

// silentAfterMs is well above the time between two renewals.
const silentAfterMs = 3000

// Who says who waits.
func (w Wait) Who() string { return process(w.WaiterPid, w.Waiter) }

// For says whom it waits for.
func (w Wait) For() string {
	if w.HolderSilentMs >= silentAfterMs {
		return fmt.Sprintf("%s, silent for %d s", process(w.HolderPid, w.Holder), w.HolderSilentMs/1000)
	}
	return process(w.HolderPid, w.Holder)
}

// What names the file.
func (w Wait) What() string { return cmp.Or(w.Path, fmt.Sprintf("(removed, inode %d)", w.Inode)) }

func process(pid uint32, c *Client) string {
	if pid == 0 {
		return c.String()
	}
	return fmt.Sprintf("pid %d of %s", pid, c)
}

// Take asks the active NameNode for so many rows of each table.
func Take(ctx context.Context, active rpc.Caller, rows int, order wire.TopRequest_Order) (*Top, error) {
	reply, err := wire.Top.Call(ctx, active, &wire.TopRequest{Rows: uint32(rows), Order: order})
	if err != nil {
		return nil, err
	}
	// A new active's first few calls are not a rate yet.
	seconds, names := max(time.Duration(reply.WindowNanos).Seconds(), 1), Names{}
	table := func(loads []*wire.Load) []Row {
		rows := []Row{}
		for _, l := range loads {
			row := Row{Name: cmp.Or(l.Method, string(l.Path), Others), Client: newClient(l.Client), UID: l.Uid, Rates: newRates(l.Tally, seconds)}
			if row.Client != nil {
				row.Name = row.Client.String()
			} else if l.Uid != nil {
				row.Name = names.Of(*l.Uid)
			}
			rows = append(rows, row)
		}
		return rows
	}
	top := &Top{
		Seconds: seconds, Total: newRates(reply.Total, seconds), Waiting: reply.Waiting, Waits: []Wait{},
		Clients: table(reply.Clients), Users: table(reply.Users), Methods: table(reply.Methods), Directories: table(reply.Directories), Volumes: table(reply.Volumes),
	}
	for _, w := range reply.Waits {
		top.Waits = append(top.Waits, Wait{w.Kind, string(w.Path), w.Inode, newClient(w.Waiter), w.Wanted.GetPid(), newClient(w.Holder), w.Held.GetPid(), w.WaitedMs, w.HolderSilentMs})
	}
	return top, nil
}

func newRates(t *wire.Tally, seconds float64) Rates {
	const ms = float64(time.Millisecond)
	calls := float64(t.GetCalls())
	return Rates{calls / seconds, float64(t.GetReadBytes()) / seconds, float64(t.GetWrittenBytes()) / seconds, float64(t.GetTotalNanos()) / ms / max(calls, 1), float64(t.GetSlowestNanos()) / ms}
}

// Names remembers what this machine calls each user.
type Names map[uint32]string

const maxNames = 4096

// Of gives a user who has no name here as a number.
func (n Names) Of(uid uint32) string {
	if n[uid] == "" {
		if len(n) == maxNames {
			clear(n)
		}
		n[uid] = strconv.FormatUint(uint64(uid), 10)
		if u, err := user.LookupId(n[uid]); err == nil {
			n[uid] = u.Username
		}
	}
	return n[uid]
}
