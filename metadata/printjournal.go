package metadata

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// journalWait is how long PrintJournal waits for a majority of JournalNodes.
const journalWait = 3 * time.Second

var errPrinted = errors.New("all that was asked for is printed")

// PrintJournal writes the committed records from first to last as text, with their
// writes if verbose. A first of zero means the oldest that is kept. It waits for
// records that are yet to come.
func PrintJournal(ctx context.Context, env daemon.Env, w io.Writer, first, last ids.Txid, verbose bool) error {
	quorum := journal.Connect(env)
	defer quorum.Close()
	for until := time.Now().Add(journalWait); quorum.Reachable() != nil; {
		if !pace.Sleep(ctx, 10*time.Millisecond) || time.Now().After(until) {
			return quorum.Reachable()
		}
	}
	if first == 0 {
		first = max(quorum.First(), 1)
	}
	if first > last {
		return nil
	}
	err := quorum.Tail(ctx, first-1, func(records []journal.Record) error {
		for _, r := range records {
			if err := printRecord(w, r, verbose); err != nil {
				return err
			}
			if r.Txid == last {
				return errPrinted
			}
		}
		return nil
	})
	if errors.Is(err, errs.Trimmed) {
		return fmt.Errorf("record %d is no longer kept: start from %d or later", first, quorum.First())
	}
	if errors.Is(err, errPrinted) || ctx.Err() != nil {
		return nil
	}
	return err
}

func printRecord(w io.Writer, r journal.Record, verbose bool) error {
	record, err := store.Decode(r)
	if err != nil {
		return err
	}
	text := fmt.Appendf(nil, "txid %d epoch %d ", r.Txid, r.Epoch)
	if len(r.Data) == 0 {
		text = append(text, "OpenEpoch"...)
	} else {
		text = fmt.Appendf(text, "%s %s", time.Unix(0, record.UnixNanos).UTC().Format("2006-01-02T15:04:05.000Z"), record.Operation)
	}
	if record.Session != 0 {
		text = fmt.Appendf(text, " session %d call %d", record.Session, record.Sequence)
	}
	for _, write := range record.Writes {
		if table, _ := state.ParseKey(write.Key); verbose || table == state.EntryTable {
			text = fmt.Appendf(text, "\n    %s", state.Describe(write))
		}
	}
	_, err = w.Write(append(text, '\n'))
	return err
}
