// Package signal is a condition variable that can be waited for in a select.
package signal

// Signal wakes all its waiters at once. Its owner's mutex guards it.
type Signal struct{ waiters chan struct{} }

// Wait returns a channel that the next Fire closes.
func (s *Signal) Wait() <-chan struct{} {
	if s.waiters == nil {
		s.waiters = make(chan struct{})
	}
	return s.waiters
}

// Fire costs nothing when nobody waits.
func (s *Signal) Fire() {
	if s.waiters != nil {
		close(s.waiters)
		s.waiters = nil
	}
}
