package credentials

// LastExpiry is when the certificate that was last read expires, in Unix seconds, or zero.
// It touches no disk.
func (b *Bundle) LastExpiry() int64 {
	if c := b.current.Load(); c != nil {
		return c.pair.Leaf.NotAfter.Unix()
	}
	return 0
}
