package store

import (
	"bytes"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const pageSize = 1 << 20

// Page returns the part of the view's image that follows a key.
func (v *View) Page(after []byte) (*wire.ImagePage, error) {
	page := &wire.ImagePage{Format: FormatOf(v), Txid: uint64(v.Txid())}
	from := firstKey
	if len(after) > 0 {
		from = append(bytes.Clone(after), 0)
	}
	size := 0
	for key, value := range v.Scan(from, lastKey) {
		if page.More = size >= pageSize; page.More {
			break
		}
		page.Pairs = append(page.Pairs, &wire.Pair{Key: bytes.Clone(key), Value: bytes.Clone(value)})
		size += len(key) + len(value)
	}
	return page, v.err
}

// Pages returns a function that gives the view's image, a page at each call.
func (v *View) Pages() func() (*wire.ImagePage, error) {
	var after []byte
	return func() (*wire.ImagePage, error) {
		page, err := v.Page(after)
		if page.More {
			after = page.Pairs[len(page.Pairs)-1].Key
		}
		return page, err
	}
}
