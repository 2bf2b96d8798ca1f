package journal_test

import (
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

func TestAWipedNodeTakesOnlyItsMenderAndCountsOnlyWhenCaughtUp(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		conn, err := c.env("a").Endpoint().Dial(c.briefly(), "j0:1", protocol.AppendChannel)
		c.must(err)
		stream := protocol.NewStream(conn)
		// send offers one record of a log that ends at txid 2.
		send := func(epoch, mends, txid uint64, wantMatched, wantCounts bool) uint64 {
			t.Helper()
			var reply protocol.AppendReply
			c.must(stream.Send(&protocol.AppendRequest{
				Node: "j0", Epoch: epoch, Mends: mends, Last: 2, Restart: txid == 1,
				PrevTxid: txid - 1, PrevEpoch: min(txid-1, 1), Run: record.New(protocol.At(txid, 1), nil),
			}))
			c.must(stream.Receive(&reply))
			if reply.Matched != wantMatched || reply.State.Counts() != wantCounts {
				c.Fatalf("epoch %d, txid %d: got %v", epoch, txid, &reply)
			}
			return reply.State.GetLoss()
		}
		loss := send(5, 0, 1, false, false)
		send(5, loss+1, 1, false, false)
		send(5, loss, 1, true, false)
		send(5, loss, 2, true, true)
		send(4, 0, 3, false, true)
	})
}

func TestAHalfRebuiltNodeCommitsNothing(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		c.wipe(0)
		<-w.Done()
		c.net.Partition("a", "j0")
		w = c.lead(q, journal.LeadOptions{Succeeds: w.Epoch()})
		c.stop(2)
		batch := strings.Repeat("x", record.RunTarget)
		c.append(w, batch)
		last := c.append(w, batch)
		c.net.Heal()
		c.net.Delay("j0", "a", 100*time.Millisecond)
		mark, err := w.Committed(c.briefly(), w.Start())
		if err != nil || mark != last {
			c.Fatalf("the first commit reached %d (%v), want %d", mark, err, last)
		}
	})
}
