package pool

import (
	"bytes"
	"testing"
)

func TestSplitAnywhereLeavesTheDataForARetry(t *testing.T) {
	data := [][]byte{[]byte("ab"), {}, []byte("cde"), []byte("f")}
	for n := range int64(7) {
		head, rest := split(data, n)
		got := bytes.Join([][]byte{bytes.Join(head, nil), bytes.Join(rest, nil), bytes.Join(data, nil)}, []byte("|"))
		if want := "abcdef"[:n] + "|" + "abcdef"[n:] + "|abcdef"; string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
