package scenario

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "security-floods",
		Story: "Garbage, oversized and truncated messages and thousands of idle connections are shed under a memory cap, with no failover, while a writer carries on.",
		Limit: 5 * time.Minute, Run: securityFloods,
	})
}

// floodCap is the most that a flood may add to a daemon, in MiB.
const floodCap = 512

// flood is bad input for one daemon of the scenario's cluster.
type flood struct {
	*rig.T
	node  *rig.Node
	conns []net.Conn
}

func securityFloods(t *rig.T) {
	c := t.Cluster(rig.Options{})
	hog := newHolder(t, c, "hog").endpoint()
	writer := t.StartWriter(c.Mount.Dir, "file")
	for _, n := range []*rig.Node{c.Active(), c.DataNodes()[0], c.JournalNodes()[0], c.ZKFC(c.Active())} {
		f, before := flood{T: t, node: n}, mebibytes(t, n, "status", "VmRSS")
		f.strangers()
		f.garbage(hog)
		if n.Role == config.RoleNameNode {
			f.idlers(hog)
		}
		writer.AwaitProgress()
		late := c.AddMount()
		t.Check("newcomers-served", errors.Join(rig.Pattern(1).WriteFile(late.Path("late"), 1<<20), rig.Pattern(1).VerifyFile(late.Path("late"), 1<<20)))
		late.Stop()
		f.hangUp()
		grown := mebibytes(t, n, "status", "VmHWM") - before
		t.Measure(n.Name+"'s growth", grown, "MiB")
		t.Expect("memory-cap", grown < floodCap, "%s grew by %.0f MiB", n.Name, grown)
	}
	t.Check("no-errors", writer.Stop())
	t.Expect("no-failover", t.Failovers() == 0, "there were %d failovers", t.Failovers())
	t.Check("durability", writer.Verify(c.AddMount().Dir))
	c.CheckSound()
}

func (f *flood) add(conn net.Conn, err error) net.Conn {
	f.Must(err)
	f.conns = append(f.conns, conn)
	return conn
}

func (f *flood) hangUp() {
	for _, conn := range f.conns {
		_ = conn.Close()
	}
	f.conns = nil
}

// shed checks that the daemon ends the oldest count of the connections.
func (f *flood) shed(what string, count int) {
	deadline := time.Now().Add(rig.Patience / 2)
	for i, conn := range f.conns[:count] {
		_ = conn.SetReadDeadline(deadline)
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			f.Fatalf("%s keeps number %d of %s", f.node.Name, i, what)
		}
	}
	f.Check("shed", nil)
}

func (f *flood) noise(stream, size int) []byte {
	return rig.Pattern(f.Seed+uint64(stream)).Bytes(0, size)
}

// strangers have no certificate. Most say nothing.
func (f *flood) strangers() {
	defer f.Fault("strangers", f.node.Name)()
	for i := range 3 * rpc.MaxStrangers {
		conn := f.add(rpc.TCP{}.Dial(f.Context(), f.node.Address))
		switch i % 8 {
		case 0:
			_, _ = conn.Write(f.noise(i, 4096))
		case 1:
			_, _ = io.WriteString(conn, "STFS\x01\xff\xffcut short")
		}
	}
	f.shed("the strangers", len(f.conns))
	f.hangUp()
}

// callHead is the start of a call, as internal/cluster/rpc frames it.
func callHead(method string, size int) []byte {
	return append(binary.BigEndian.AppendUint32(fmt.Appendf(nil, "\x01call id %c", len(method)), uint32(size)), method...)
}

// garbage comes from a client that has a certificate.
func (f *flood) garbage(e rpc.Endpoint) {
	defer f.Fault("garbage", f.node.Name)()
	for i := range 100 {
		for _, message := range [][]byte{append([]byte{0}, f.noise(i, 4096)...), callHead(wire.Status.Name, 1<<31-1)} {
			_, _ = f.add(e.Dial(f.Context(), f.node.Address, rpc.CallsChannel)).Write(message)
		}
		if f.node.Role == config.RoleDataNode {
			_, _ = f.add(e.Dial(f.Context(), f.node.Address, "shards")).Write(append([]byte{0}, f.noise(i, 4096)...))
		}
	}
	f.shed("the garbage", len(f.conns))
	f.hangUp()
}

// idlers have a certificate too, and stay. Then some stop a byte short of a long
// request; together those are more than the cap.
func (f *flood) idlers(e rpc.Endpoint) {
	defer f.Fault("idlers", f.node.Name)()
	const surplus = 100
	for range rpc.MaxConnections + surplus {
		f.add(e.Dial(f.Context(), f.node.Address, rpc.CallsChannel))
	}
	f.shed("the idlers", surplus)
	truncated := append(callHead(wire.Status.Name, rpc.MaxClientMessage), make([]byte, rpc.MaxClientMessage-1)...)
	for _, conn := range f.conns[len(f.conns)-floodCap-surplus:] {
		_, err := conn.Write(truncated)
		f.Must(err)
	}
}
