package fuse_test

import (
	"errors"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func lockRange(f *os.File, command int, kind int16, start, length int64) error {
	return unix.FcntlFlock(f.Fd(), command, &unix.Flock_t{Type: kind, Start: start, Len: length})
}

// lockKinds set a lock on all of a file.
var lockKinds = map[string]func(f *os.File, kind int16, wait bool) error{
	"flock": func(f *os.File, kind int16, wait bool) error {
		how := map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[kind]
		if !wait {
			how |= unix.LOCK_NB
		}
		return unix.Flock(fd(f), how)
	},
	"fcntl": func(f *os.File, kind int16, wait bool) error {
		return lockRange(f, map[bool]int{false: unix.F_SETLK, true: unix.F_SETLKW}[wait], kind, 0, 0)
	},
	"ofd": func(f *os.File, kind int16, wait bool) error {
		return lockRange(f, map[bool]int{false: unix.F_OFD_SETLK, true: unix.F_OFD_SETLKW}[wait], kind, 0, 0)
	},
}

func start(work func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return done
}

func finish(t *testing.T, done <-chan error) error {
	t.Helper()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		t.Fatal("the call is still waiting")
		return nil
	}
}

func TestLocksExcludeAndCarryData(t *testing.T) {
	for name, lock := range lockKinds {
		t.Run(name, func(t *testing.T) {
			file := newFile(t, noise(9, 20000))
			a, b := open(t, file.a, os.O_RDWR), open(t, file.slow, os.O_RDWR)
			must(t, errors.Join(lock(a, unix.F_RDLCK, false), lock(b, unix.F_RDLCK, false)))
			reads(t, b, noise(9, 20000))
			fails(t, lock(a, unix.F_WRLCK, false), unix.EAGAIN)
			must(t, errors.Join(lock(b, unix.F_UNLCK, false), lock(a, unix.F_WRLCK, false)))
			for i, size := range []int{20000, 20000, 30000, 40000} {
				fails(t, lock(b, unix.F_RDLCK, false), unix.EAGAIN)
				waiting := start(func() error { return lock(b, unix.F_WRLCK, true) })
				must(t, second(a.WriteAt(noise(byte(i), size), 0)))
				must(t, lock(a, unix.F_UNLCK, false))
				must(t, finish(t, waiting))
				reads(t, b, noise(byte(i), size))
				a, b = b, a
			}
			waiting := start(func() error { return lock(b, unix.F_WRLCK, true) })
			must(t, a.Close())
			must(t, finish(t, waiting))
		})
	}
}

// As on a local file, whoever closes a locked file can lock it again at once.
func TestCloseFreesLocksBeforeTheNextAttempt(t *testing.T) {
	for name, lock := range lockKinds {
		file := newFile(t, nil)
		var files []*os.File
		for range 30 {
			files = append(files, open(t, file.a, os.O_RDWR))
		}
		for _, f := range files {
			if err := lock(f, unix.F_WRLCK, false); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			must(t, f.Close())
		}
	}
}

func TestAQueryFindsNoLockAfterItsLastClose(t *testing.T) {
	file := newFile(t, nil)
	asker := open(t, file.a, os.O_RDWR)
	ask := func() int16 {
		query := unix.Flock_t{Type: unix.F_WRLCK}
		must(t, unix.FcntlFlock(asker.Fd(), unix.F_OFD_GETLK, &query))
		return query.Type
	}
	for round := range 30 {
		holder := open(t, file.a, os.O_RDWR)
		must(t, lockRange(holder, unix.F_OFD_SETLK, unix.F_WRLCK, 0, 10))
		if round == 0 { // closing a duplicate is not the last close
			duplicate, err := unix.FcntlInt(holder.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			must(t, errors.Join(err, unix.Close(duplicate)))
		}
		equal(t, ask(), unix.F_WRLCK)
		must(t, holder.Close())
		equal(t, ask(), unix.F_UNLCK)
	}
}

func TestRecordLocksSplitAndReportTheirHolder(t *testing.T) {
	file := newFile(t, nil)
	a, b := open(t, file.a, os.O_RDWR), open(t, file.b, os.O_RDWR)
	must(t, errors.Join(lockRange(a, unix.F_SETLK, unix.F_WRLCK, 0, 100), lockRange(a, unix.F_SETLK, unix.F_UNLCK, 40, 20)))
	must(t, lockRange(b, unix.F_SETLK, unix.F_WRLCK, 40, 20))
	must(t, unix.Flock(fd(b), unix.LOCK_EX|unix.LOCK_NB))
	query := unix.Flock_t{Type: unix.F_RDLCK, Start: 50, Len: 20}
	must(t, unix.FcntlFlock(b.Fd(), unix.F_GETLK, &query))
	equal(t, []int64{int64(query.Type), query.Start, query.Len, int64(query.Pid)}, []int64{unix.F_WRLCK, 60, 40, 0})
}

func TestClosingAnotherDescriptorDropsOnlyProcessLocks(t *testing.T) {
	for name, want := range map[string]error{"fcntl": nil, "ofd": unix.EAGAIN, "flock": unix.EAGAIN} {
		file, lock := newFile(t, nil), lockKinds[name]
		must(t, lock(open(t, file.a, os.O_RDWR), unix.F_WRLCK, false))
		must(t, open(t, file.a, os.O_RDONLY).Close())
		if got := lock(open(t, file.b, os.O_RDWR), unix.F_WRLCK, false); !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

// upgrade has two readers ask to write, and returns the answer of the first to
// get one, which then lets go.
func upgrade(t *testing.T, lock func(*os.File, int16, bool) error) error {
	file := newFile(t, nil)
	files, answers := []*os.File{open(t, file.a, os.O_RDWR), open(t, file.b, os.O_RDWR)}, make(chan error, 2)
	must(t, errors.Join(lock(files[0], unix.F_RDLCK, false), lock(files[1], unix.F_RDLCK, false)))
	for _, f := range files {
		go func() {
			answer := lock(f, unix.F_WRLCK, true)
			_ = lock(f, unix.F_UNLCK, false) // a failure leaves the other waiting
			answers <- answer
		}()
	}
	first, second := finish(t, answers), finish(t, answers)
	if first != nil && second != nil {
		t.Fatalf("both were refused: %v", first)
	}
	return errors.Join(first, second)
}

func TestFlockUpgradesDoNotDeadlock(t *testing.T) { must(t, upgrade(t, lockKinds["flock"])) }

func TestRecordLockDeadlockIsRefused(t *testing.T) {
	fails(t, upgrade(t, lockKinds["fcntl"]), unix.EDEADLK)
}

// The runtime's handlers restart calls, so a signal shows as no error, and must
// not show as a lock.
func TestSignalsDoNotGrantOrLoseALockWait(t *testing.T) {
	file := newFile(t, nil)
	a, b := open(t, file.a, os.O_RDWR), open(t, file.b, os.O_RDWR)
	must(t, unix.Flock(fd(a), unix.LOCK_EX))
	thread := make(chan int)
	waiting := start(func() error {
		runtime.LockOSThread()
		thread <- unix.Gettid()
		return unix.Flock(fd(b), unix.LOCK_EX)
	})
	for id, sent := <-thread, 0; sent < 20; sent++ {
		must(t, unix.Tgkill(os.Getpid(), id, unix.SIGURG))
		fails(t, unix.Flock(fd(open(t, file.b, os.O_RDONLY)), unix.LOCK_SH|unix.LOCK_NB), unix.EAGAIN)
	}
	equal(t, len(waiting), 0)
	must(t, unix.Flock(fd(a), unix.LOCK_UN))
	must(t, finish(t, waiting))
	fails(t, unix.Flock(fd(a), unix.LOCK_SH|unix.LOCK_NB), unix.EAGAIN)
}
