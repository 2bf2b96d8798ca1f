package stash

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func create(t *testing.T) *os.File {
	file, err := Create()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestASuccessorFindsJustWhatWasKept(t *testing.T) {
	type kept struct{ Number, Length int }
	file, dice := create(t), rand.New(rand.NewPCG(1, 2))
	want := []kept{}
	for range 30 {
		s, err := Open(file)
		if err != nil {
			t.Fatal(err)
		}
		records, got := s.Found(1), []kept{}
		for _, r := range records {
			number := Head[kept](r).Number
			got = append(got, kept{number, bytes.Count(r.Tail(), []byte{byte(number)})})
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
		for range 20 {
			if i := dice.IntN(len(want) + 40); i < len(want) {
				records[i].Free()
				records[i].Free()
				want, records = slices.Delete(want, i, i+1), slices.Delete(records, i, i+1)
				s.trim()
				continue
			}
			k := kept{1 + dice.IntN(255), 1 << dice.IntN(21)}
			want, records = append(want, k), append(records, Put(s, 1, k, bytes.Repeat([]byte{byte(k.Number)}, k.Length)))
		}
	}
}

func TestAStashThatLacksARecordIsRefused(t *testing.T) {
	file := create(t)
	s, err := Open(file)
	if err != nil {
		t.Fatal(err)
	}
	Put(s, 1, struct{}{}, make([]byte, 2<<20))
	if _, err := Open(file); err == nil || !strings.Contains(err.Error(), "not all kept") {
		t.Errorf("opening gave %v", err)
	}
}

func TestAnotherFormatIsRefused(t *testing.T) {
	file := create(t)
	if _, err := file.WriteAt([]byte{9, 0, 0, 9}, 0); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(file); err == nil || !strings.Contains(err.Error(), "format") {
		t.Errorf("opening gave %v", err)
	}
}

func TestALentTailOutlastsItsRecord(t *testing.T) {
	file := create(t)
	s, err := Open(file)
	if err != nil {
		t.Fatal(err)
	}
	put := func(b byte) Record { return Put(s, 1, 0, bytes.Repeat([]byte{b}, MaxTail)) }
	first := put(1)
	tail, done := first.Lend()
	first.Free()
	s.needed = false
	s.trim()
	put(2)
	if n := bytes.Count(tail, []byte{1}); n != MaxTail {
		t.Errorf("only %d bytes are left", n)
	}
	if next, err := Open(file); err != nil || len(next.Found(1)) != 1 {
		t.Errorf("a successor does not find just the second record: %v", err)
	}
	done()
	third := put(3)
	if tail[0] != 3 {
		t.Error("the slot is not used again")
	}
	_, done = third.Lend()
	done()
	if put(4); tail[0] != 3 {
		t.Error("the end of a loan has freed its record")
	}
}
