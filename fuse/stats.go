package fuse

// Stats counts what a mount has done since it was made.
type Stats struct {
	// Requests leaves out those that never need the cluster.
	Requests uint64
	// ReadBytes leaves out what the kernel served from its own cache.
	ReadBytes, WrittenBytes uint64
	// Failures were answered with EIO.
	Failures uint64
	// Waiting is how many requests have now been running for over a tenth of a second.
	Waiting int64
}

// Stats never waits.
func (s *Server) Stats() Stats {
	c := s.counts
	return Stats{c.requests.Load(), c.read.Load(), c.written.Load(), c.failed.Load(), c.waiting.Load()}
}
