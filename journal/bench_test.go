package journal_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/journal"
)

// reserved hands a node the listener whose port was chosen for it.
type reserved struct {
	rpc.TCP
	listener net.Listener
}

func (r reserved) Listen(string) (net.Listener, error) { return r.listener, nil }

// realQuorum runs three JournalNodes on loopback and the real disk.
func realQuorum(b *testing.B) *journal.Quorum {
	env := daemon.Env{Config: config.Default(), Network: rpc.TCP{}, Disk: disk.OS{}, Log: slog.New(slog.DiscardHandler)}
	var nodes []daemon.Env
	for i := range 3 {
		l, err := rpc.TCP{}.Listen("127.0.0.1:0")
		if err != nil {
			b.Fatal(err)
		}
		node := env
		node.Name, node.Network = ids.Node(host(i)), reserved{listener: l}
		nodes = append(nodes, node)
		env.Config.JournalNodes = append(env.Config.JournalNodes, config.JournalNode{Name: node.Name, Address: l.Addr().String(), Dir: b.TempDir()})
	}
	var running sync.WaitGroup
	b.Cleanup(running.Wait)
	for _, node := range nodes {
		running.Go(func() {
			if err := journal.RunNode(b.Context(), node); err != nil {
				b.Error(err)
			}
		})
	}
	q := journal.Connect(env)
	b.Cleanup(q.Close)
	return q
}

func mustLead(b *testing.B, q *journal.Quorum) *journal.Writer {
	w, err := q.Lead(context.Background(), journal.LeadOptions{})
	if err != nil {
		b.Fatal(err)
	}
	return w
}

// BenchmarkCommit times a 256-byte record with so many in flight.
func BenchmarkCommit(b *testing.B) {
	for _, inFlight := range []ids.Txid{1, 64} {
		b.Run(fmt.Sprint("in-flight=", inFlight), func(b *testing.B) {
			w, data := mustLead(b, realQuorum(b)), make([]byte, 256)
			b.ReportAllocs()
			for b.Loop() {
				txid, err := w.Append(data)
				if err == nil {
					_, err = w.Committed(b.Context(), txid-min(txid, inFlight))
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkLead times a takeover up to the commit of its opening record.
func BenchmarkLead(b *testing.B) {
	q := realQuorum(b)
	mustLead(b, q).Close()
	for b.Loop() {
		mustLead(b, q).Close()
	}
}
