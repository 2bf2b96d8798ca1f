package store

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// span is adjacent batches of one segment, read at once.
type span struct {
	segment      *segment
	offset, size int
	lasts        []ids.Txid // the last record to take from each batch
}

// Read returns one run from the log that holds through, and the record before
// the run. That is after, or a later one if after has been trimmed. Bytes that
// cannot be read back are errs.Corrupt.
func (l *Log) Read(after ids.Txid, through record.Position) (prev record.Position, run []byte, err error) {
	prev, spans, err := l.locate(after, through)
	for _, s := range spans {
		b := make([]byte, s.size)
		run = slices.Grow(run, s.size)
		if _, err := s.segment.file.ReadAt(b, int64(s.offset)); s.segment.retired.Load() {
			return prev, nil, errs.Unavailable.Errorf("%s was closed during the read", s.segment.path)
		} else if err != nil {
			return prev, nil, errs.Corrupt.Errorf("%w", err)
		}
		at := 0
		for _, last := range s.lasts {
			found, ok := decodeBatch(b[at:], s.segment.seed(s.offset+at))
			if !ok {
				return prev, nil, errs.Corrupt.Errorf("%s is damaged at byte %d", s.segment.path, s.offset+at)
			}
			for r := range record.All(found.run) {
				if txid := r.Position().Txid; txid <= prev.Txid || txid > last {
					continue
				}
				if !record.Fits(run, r) {
					return prev, run, nil
				}
				run = append(run, r...)
			}
			at += found.size()
		}
	}
	return prev, run, err
}

func (l *Log) locate(after ids.Txid, through record.Position) (record.Position, []span, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	x := &l.index
	if !x.holds(through) || after >= through.Txid {
		return record.Position{}, nil, errs.Unavailable.Errorf("this node has no records from %d through %+v", after+1, through)
	}
	prev := x.at(max(after, x.base.Txid))
	if prev == through {
		return prev, nil, nil
	}
	var spans []span
	for i, size := x.batchesThrough(prev.Txid+1)-1, 0; i < len(x.batches) && x.batches[i].after < through.Txid && size < record.RunTarget; i++ {
		p, last := x.batches[i], through.Txid
		if i+1 < len(x.batches) {
			last = min(last, x.batches[i+1].after)
		}
		size += int(p.size)
		if n := len(spans) - 1; n < 0 || spans[n].segment != p.segment || spans[n].offset+spans[n].size != int(p.offset) {
			spans = append(spans, span{segment: p.segment, offset: int(p.offset)})
		}
		s := &spans[len(spans)-1]
		s.size, s.lasts = s.size+int(p.size), append(s.lasts, last)
	}
	return prev, spans, nil
}
