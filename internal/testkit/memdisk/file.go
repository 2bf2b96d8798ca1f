package memdisk

import (
	"io"
	"os"
	"syscall"
)

type file struct {
	disk *Disk
	*node
	path   string
	closed bool
}

func resize(b []byte, size int) []byte {
	if size <= len(b) {
		return b[:size]
	}
	return append(b, make([]byte, size-len(b))...)
}

func (f *file) do(op string, run func() error) error {
	return f.disk.do(op, f.path, func() error {
		if f.closed {
			return os.ErrClosed
		}
		return run()
	})
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.do("ReadAt", func() error {
		n = copy(p, f.data[min(int(offset), len(f.data)):])
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.do("WriteAt", func() error {
		end := int(offset) + len(p)
		if err := f.setSize(max(end, len(f.data))); err != nil {
			return err
		}
		n = copy(f.data[offset:], p)
		f.touch(int(offset), end)
		return nil
	})
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.do("Truncate", func() error { return f.setSize(int(size)) })
}

func (f *file) setSize(size int) error {
	growth := int64(size - len(f.data))
	if growth > 0 && f.disk.used+growth > f.disk.capacity {
		return syscall.ENOSPC
	}
	f.disk.used += growth
	f.touch(min(size, len(f.data)), max(size, len(f.data)))
	f.data = resize(f.data, size)
	return nil
}

func (f *file) touch(from, to int) {
	switch {
	case from == to:
	case f.dirtyFrom == f.dirtyTo:
		f.dirtyFrom, f.dirtyTo = from, to
	default:
		f.dirtyFrom, f.dirtyTo = min(f.dirtyFrom, from), max(f.dirtyTo, to)
	}
}

func (f *file) Sync() error {
	return f.do("Sync", func() error {
		f.syncedData = resize(f.syncedData, len(f.data))
		if to := min(f.dirtyTo, len(f.data)); f.dirtyFrom < to {
			copy(f.syncedData[f.dirtyFrom:], f.data[f.dirtyFrom:to])
		}
		f.dirtyFrom, f.dirtyTo = 0, 0
		return nil
	})
}

func (f *file) Size() (size int64, err error) {
	err = f.do("Size", func() error {
		size = int64(len(f.data))
		return nil
	})
	return size, err
}

func (f *file) StartWriteOut(_, _ int64) {}

func (f *file) Uncache(int64) {}

func (f *file) Close() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.closed = true
	return nil
}
