package store

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

// With no capacity, whatever the log gives back is gone for good.
func TestALogGoesRoundInTheRoomThatItSetAside(t *testing.T) {
	d := memdisk.New()
	l := formatted(t, d)
	l.background.Wait()
	d.SetCapacity(0)
	for txid := range ids.Txid(100) {
		if txid%7 == 0 {
			l.Close()
			l = open(t, d)
			must(t, l.Promise(ids.Epoch(txid+1), 1))
		}
		must(t, put(l, txid, 1, txid+1, fmt.Sprint(txid)))
		must(t, l.Trim(txid+1, 0, 0, 1<<20))
		l.background.Wait()
	}
	defer l.Close()
	if got, state := contents(t, l), l.State(); !strings.HasSuffix(got, " 99") || state.Room != protocol.Room_FULL || state.Condition != protocol.Condition_WHOLE {
		t.Errorf("it holds %q, in the state %v", got, state)
	}
	d.SetCapacity(1 << 30)
	if l.Tend(); l.State().Room != protocol.Room_AMPLE {
		t.Errorf("with room again, its state is %v", l.State())
	}
}

func TestOnlyAnOpeningWriterGetsTheLastSpare(t *testing.T) {
	d := memdisk.New()
	l := formatted(t, d)
	defer l.Close()
	l.background.Wait()
	d.SetCapacity(0)
	for txid := range ids.Txid(6) { // two segments
		must(t, put(l, txid, 1, 1, "a"))
	}
	if err := put(l, 6, 1, 1, "b"); !errors.Is(err, errs.NoSpace) {
		t.Fatalf("got %v", err)
	}
	must(t, put(l, 6, 2, 0, "c"))
}

func TestOneRottenCopyOfTheManifestForgetsNothing(t *testing.T) {
	d := memdisk.New()
	l := formatted(t, d)
	must(t, l.Promise(9, 1))
	for _, at := range []int64{0, manifestSize, 0} { // each rot is mended before the next
		l.Close()
		must(t, overwrite(d, "/manifest", at+16, []byte("junk")))
		l = open(t, d)
		if state := l.State(); state.Promised != 9 || state.Condition != protocol.Condition_WHOLE {
			t.Errorf("with rot at %d, its state is %v", at, state)
		}
	}
	l.Close()
}
