package seat

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// The disk's processor ends this share of the machine's requests at least, and so many that it is no accident.
	diskShare, diskRequests = 0.9, 16
	// A seat on a full side would mean waiting behind other programs. So one is taken where each side is
	// idle for the first share of the time, and kept down to the second.
	spareToSit, spareToStay = 0.18, 0.05
)

// usage is one processor's seconds, and the disk requests that it has ended.
type usage struct{ idle, all, requests float64 }

func (u *usage) add(v usage) { *u = usage{u.idle + v.idle, u.all + v.all, u.requests + v.requests} }

func (u usage) idleFor(share float64) bool { return u.all > 0 && u.idle >= share*u.all }

// reading has each processor's usage, by its number.
type reading map[int]usage

var began = time.Now()

// look reads the kernel's counts. Where it cannot, the reading is empty and shows no disk.
func look() reading {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	times, _ := proc.Stat()
	interrupts, _ := proc.Softirqs()
	r, now := reading{}, time.Since(began).Seconds()
	for processor, requests := range interrupts.Block {
		t := times.CPU[int64(processor)]
		r[processor] = usage{t.Idle + t.Iowait, now, float64(requests)}
	}
	return r
}

func (r reading) since(before reading) reading {
	d := reading{}
	for processor, u := range r {
		b := before[processor]
		d[processor] = usage{u.idle - b.idle, u.all - b.all, u.requests - b.requests}
	}
	return d
}

// sides divides the given processors into the disk's and the rest, if both were idle for a share of the time.
func (r reading) sides(given unix.CPUSet, spare float64) (near, apart unix.CPUSet, ok bool) {
	var machine, disk, rest usage
	for _, u := range r {
		machine.add(u)
	}
	for processor, u := range r {
		switch {
		case !given.IsSet(processor):
		case u.requests >= max(diskShare*machine.requests, diskRequests):
			near.Set(processor)
			disk.add(u)
		default:
			apart.Set(processor)
			rest.add(u)
		}
	}
	return near, apart, disk.idleFor(spare) && rest.idleFor(spare)
}
