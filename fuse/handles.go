package fuse

import "sync"

// handles numbers what the kernel has open.
type handles[T any] struct {
	mu   sync.Mutex
	last uint64
	open map[uint64]T
}

func (h *handles[T]) add(v T) uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open == nil {
		h.open = map[uint64]T{}
	}
	h.last++
	h.open[h.last] = v
	return h.last
}

func (h *handles[T]) get(number uint64) T {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.open[number]
}

func (h *handles[T]) remove(number uint64) T {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := h.open[number]
	delete(h.open, number)
	return v
}
