package protocol

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
)

func TestAnAppendArrivesWholeAndItsRunIsNotCopied(t *testing.T) {
	stream, got := NewStream(new(bytes.Buffer)), new(AppendRequest)
	for _, sent := range []*AppendRequest{
		{Node: "jn1", PrevEpoch: 2, Run: []byte("records"), Restart: true, Seen: &Seen{CommittedTxid: 7}, Number: 3},
		{Run: []byte("alone")},
		{Node: "jn2", Commit: 9},
		{},
	} {
		if err := stream.Send(sent); err != nil {
			t.Fatal(err)
		}
		if err := stream.ReceiveAppend(got); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(sent, got, protocmp.Transform()); diff != "" {
			t.Errorf("(-sent +got):\n%s", diff)
		}
		if clear(stream.buffer); len(got.Run) > 0 && got.Run[0] != 0 {
			t.Error("the run was copied")
		}
	}
}
