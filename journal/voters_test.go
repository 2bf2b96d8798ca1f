package journal_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// relist edits the config file to list these nodes, and restarts them with it. New ones are blank.
func (c *cluster) relist(nodes ...int) {
	c.config.JournalNodes = nil
	for _, i := range nodes {
		c.config.JournalNodes = append(c.config.JournalNodes, config.JournalNode{Name: ids.Node(host(i)), Address: host(i) + ":1", Dir: dir})
		for len(c.disks) <= i {
			c.disks, c.stops = append(c.disks, memdisk.New()), append(c.stops, nil)
		}
		c.Cleanup(func() { c.stop(i) })
	}
	c.stop(nodes...)
	c.start(nodes...)
}

func TestAnotherSetOfVotersIsRefused(t *testing.T) {
	three, five := []int{0, 1, 2}, []int{0, 1, 2, 3, 4}
	for _, edit := range [][2][]int{{three, five}, {five, three}, {three, {0, 1, 2, 3, 4, 5, 6}}, {three, {0, 1, 3}}} {
		t.Run(fmt.Sprint(edit), func(t *testing.T) {
			simulate(t, len(edit[0]), func(c *cluster) {
				old, voters := c.connect("old"), string(c.config.Voters())
				c.commit(c.lead(old, journal.LeadOptions{}), "before")
				c.relist(edit[1]...)
				edited := c.connect("edited")
				c.wantNoTakeover("edited")
				c.wantTail(edited, 0)
				if err := edited.Reachable(); err == nil || !strings.Contains(err.Error(), "the journal's voters are "+voters+", but") {
					c.Fatalf("Reachable: %v", err)
				}
				if s := c.status(0); s.Voters != voters || !strings.Contains(s.Problem, "voters are") {
					c.Fatalf("j0 reports %v", s)
				}
				c.commit(c.lead(old, journal.LeadOptions{}), "meanwhile")
				slices.Reverse(edit[0]) // the order is no part of the set
				c.relist(edit[0]...)
				c.wantHistory(c.takeOver("b"), "before", "meanwhile")
			})
		})
	}
}

// writeWithoutVoters formats the nodes and gives each a record, as a writer does that names no voters.
func (c *cluster) writeWithoutVoters(text string) {
	for _, n := range c.config.JournalNodes {
		endpoint, name := c.env("early").Endpoint(), string(n.Name)
		client := endpoint.Client(n.Address)
		state, err := protocol.GetState.Call(c.briefly(), client, &protocol.StateRequest{Node: name})
		c.must(err)
		_, err = protocol.Promise.Call(c.briefly(), client, &protocol.PromiseRequest{Node: name, Epoch: 1, Format: state.Loss})
		c.must(err)
		client.Close()
		conn, err := endpoint.Dial(c.briefly(), n.Address, protocol.AppendChannel)
		c.must(err)
		stream := protocol.NewStream(conn)
		c.must(stream.Send(&protocol.AppendRequest{Node: name, Epoch: 1, Last: 1, Run: record.New(protocol.At(1, 1), []byte(text))}))
		c.must(stream.Receive(new(protocol.AppendReply)))
		c.must(conn.Close())
	}
}

func TestAJournalWithNoStoredVotersAdoptsOnlyASetThatLeads(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		c.writeWithoutVoters("early")
		listed := slices.Clone(c.config.JournalNodes)
		c.config.JournalNodes = listed[:1] // the nodes' own files stand in for the set
		c.wantNoTakeover("edited")
		c.relist(0, 1, 2, 3, 4, 5, 6)
		c.wantNoTakeover("edited")
		c.relist(0, 1, 2)
		c.wantHistory(c.takeOver("a"), "early")
		time.Sleep(time.Second)
		c.relist(0, 1, 2, 3, 4)
		c.wantNoTakeover("edited")
	})
}

func TestAMoveCanChangeTheVoters(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		c.commit(c.takeOver("a"), "one")
		env, keep := c.env("convert"), func(*journal.Writer) error { return nil }
		env.Disk = c.disks[0]
		inDir := *env.Config
		inDir.JournalNodes, inDir.HA.JournalDir = nil, "/store"
		c.must(journal.Move{To: &inDir, Keep: keep}.Run(c.Context(), env))

		// j0 holds the closed journal of three, which the move must erase.
		c.stop(1, 2)
		c.disks[1], c.disks[2] = memdisk.New(), memdisk.New()
		c.relist(0, 1, 2, 3, 4)
		c.stop(0)
		env.Config, env.Network = &inDir, c.net.Host("j0")
		c.must(journal.Move{To: c.config, Here: []ids.Node{"j0"}, Keep: keep}.Run(c.Context(), env))
		c.start(0)
		c.stop(1, 2)
		c.commit(c.takeOver("b"), "two")
	})
}
