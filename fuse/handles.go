package fuse

import "sync"

// handles has what the kernel has open. Each has the number of the request that opened it, so
// that request finds it if it is sent again.
type handles[T any] struct {
	mu   sync.Mutex
	open map[uint64]T
}

func (h *handles[T]) add(number uint64, v T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open == nil {
		h.open = map[uint64]T{}
	}
	h.open[number] = v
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
