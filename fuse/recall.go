package fuse

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
)

// retryEvery spaces out looks at a reply that the kernel has yet to take in.
const retryEvery = 200 * time.Microsecond

// kernel passes the client's recalls on.
type kernel struct{ *filesystem }

var _ vfs.Kernel = kernel{}

// Recall implements vfs.Kernel.
func (k kernel) Recall(r vfs.Recall, dropped, settled func()) {
	s := subject{r.Inode, r.Name}
	timed, pages, owner := k.copies.recalled(s, r)
	moved := r.Moved != 0 // an earlier process may have shown it to the kernel
	if timed == nil && !pages && !owner && !moved {
		settled()
		return
	}
	if timed == nil {
		dropped()
	}
	k.background(func() {
		defer settled()
		if timed != nil {
			k.dropCopy(s, timed, moved)
			dropped()
		}
		if pages {
			k.recallPages(r)
		}
		if owner {
			k.refreshOwner(r)
		}
		if moved {
			k.recallPlace(r)
		}
	})
}

// recalled says what the kernel has that a recall concerns: a copy with a timeout, pages, an owner.
func (c *copies) recalled(s subject, r vfs.Recall) (timed *timedCopy, pages, owner bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := uptime.Now()
	k, open := c.knownLocked(s, now), c.open[s.inode] != nil
	if k.live(now) && k.version < uint64(r.Txid) {
		timed = k
	}
	if s.name != "" {
		c.fought[s], c.fought[subject{inode: s.inode}] = now.Add(foughtFor), now.Add(foughtFor)
		return timed, false, false
	}
	if slot := &c.slots[s.inode%slots]; r.Content && slot.inode == s.inode {
		slot.pages = 0 // an open that is under way must not keep them
	}
	return timed, r.Content && open, r.Access && (open || now.Before(k.named))
}

// dropCopy returns once the kernel has dropped a copy, or its timeout has passed. dir marks a directory's name.
func (fs *filesystem) dropCopy(s subject, k *timedCopy, dir bool) {
	for c, began := fs.copies, uptime.Now(); ; {
		c.mu.Lock()
		was := *k
		c.mu.Unlock()
		if !was.live(uptime.Now()) {
			return
		}
		if was.unsent == 0 {
			err, settledIn := error(nil), uptime.Since(was.sent) > slack
			if s.name == "" {
				err = fs.device.DropAttrs(s.inode)
			} else {
				ctx, cancel := context.WithTimeout(fs.life, -uptime.Since(was.until))
				heldUp := time.AfterFunc(slack, func() {
					if fs.requests.changing() {
						c.entangle(dir)
					}
				})
				err = fs.device.DropName(ctx, s.inode, s.name, false)
				heldUp.Stop()
				cancel()
			}
			// A kernel that has nothing may merely not have taken in the reply yet.
			if err == nil || errors.Is(err, syscall.ENOENT) && settledIn {
				c.mu.Lock()
				defer c.mu.Unlock()
				if k.sent == was.sent && k.until == was.until {
					k.until = 0
				}
				return
			}
		}
		if !pace.Sleep(fs.life, min(max(retryEvery, uptime.Since(began)/4), slack)) {
			return
		}
	}
}

// recallPages drops an open file's pages, and with them any older size that is on its way.
func (fs *filesystem) recallPages(r vfs.Recall) {
	inode := r.Inode
	// A notice would make the kernel ignore their answers, and go on with what it had before.
	for asking := fs.copies.askingFor(inode, nil); len(asking) > 0 && pace.Sleep(fs.life, retryEvery); {
		asking = fs.copies.askingFor(inode, asking)
	}
	done := make(chan struct{})
	fs.background(func() {
		defer close(done)
		_ = fs.dropPages(fs.life, inode, 0) // it fails only as the mount ends
		fs.refreshSize(r)
		if r.Resized && fs.mayTouch(inode) {
			_, _ = fs.client.AwaitChange(fs.life, r) // a failure is the errand's too
			fs.awaitTouch(inode, slack)
		}
	})
	// A write may hold a page while it waits for the lease, which the change's maker has.
	for writing := false; !writing && pace.SleepUntil(fs.life, 10*retryEvery, done); {
		select {
		case <-done:
			return
		default:
			fs.copies.withOpen(inode, func(o *openInode) { writing = o.writing > 0 })
		}
	}
}

// refresh has the kernel fetch an inode's attributes now, or look up a name.
func (fs *filesystem) refresh(ctx context.Context, s subject) error {
	at, err := fs.spot(ctx, s.inode)
	if err != nil {
		return err
	}
	return fs.device.Refresh(ctx, at, s.name)
}

// spot says how the courier is to find an inode. Only root can do so by its number.
func (fs *filesystem) spot(ctx context.Context, inode vfs.Inode) (mountpoint.Spot, error) {
	if os.Geteuid() == 0 {
		return mountpoint.Spot{Inode: uint64(inode)}, nil
	}
	path, err := fs.client.Locate(ctx, inode)
	return mountpoint.Spot{Inode: uint64(inode), Path: cmp.Or(path, ".")}, err
}

// refreshSize tells the kernel that an open file has another size. It does not ask before it appends
// to a file, splices or copies from it, or faults in a page, but goes by the size that it has.
func (fs *filesystem) refreshSize(r vfs.Recall) {
	if !r.Resized || !fs.copies.needsSize(r.Inode) {
		return
	}
	// This also gets the callback by which the next change is heard of.
	if _, err := fs.client.AwaitChange(fs.life, r); err == nil {
		_ = fs.refresh(fs.life, subject{inode: r.Inode}) // it fails if the file or the mount has gone
	}
}

// needsSize reports whether the kernel may go by its copy of a size. A write that is under way corrects that itself.
func (c *copies) needsSize(inode vfs.Inode) (needs bool) {
	c.withOpen(inode, func(o *openInode) { needs = o.readers > 0 || o.writing == 0 })
	return needs
}

// asking notes a request for an inode's attributes.
func (c *copies) asking(r *request, inode vfs.Inode) {
	c.withOpen(inode, func(o *openInode) { c.replyLocked(r).asksFor = o })
}

func (c *copies) notAsking(r *request) {
	c.withOpen(r.inode, func(*openInode) { c.replyLocked(r).asksFor = nil })
}

// askingFor lists the requests for an open file's attributes that are not yet answered,
// among some unless those are nil.
func (c *copies) askingFor(inode vfs.Inode, among []uint64) (uniques []uint64) {
	c.withOpen(inode, func(o *openInode) {
		for unique, reply := range c.replies {
			if reply.asksFor == o && (among == nil || slices.Contains(among, unique)) {
				uniques = append(uniques, unique)
			}
		}
	})
	return uniques
}

// refreshOwner brings the kernel's copy of a mode and an owner up to date: it decides who may
// change a mode or remove a name by the owner that it last heard of, however long ago. Failing
// that, it waits until a path to the inode must be looked up again.
func (fs *filesystem) refreshOwner(r vfs.Recall) {
	if _, err := fs.client.AwaitChange(fs.life, r); err != nil || fs.refresh(fs.life, subject{inode: r.Inode}) == nil {
		return
	}
	fs.copies.mu.Lock()
	named := fs.copies.knownLocked(subject{inode: r.Inode}, uptime.Now()).named
	fs.copies.mu.Unlock()
	pace.Sleep(fs.life, -uptime.Since(named))
}

// Reset implements vfs.Kernel.
func (k kernel) Reset() {
	k.copies.mu.Lock()
	open := slices.Collect(maps.Keys(k.copies.open))
	k.copies.mu.Unlock()
	k.background(func() {
		dirs := map[vfs.Inode]bool{}
		for _, inode := range open {
			if inode == k.top.Inode { // a takeover has it open, and an errand would make the next umount fail
				continue
			}
			// Each of these fails only if the inode or the mount has gone.
			attr, err := k.client.GetAttr(k.life, inode)
			if err == nil {
				var doubted bool
				k.copies.withOpen(inode, func(o *openInode) { doubted = o.readers > 0 || !isDir(&attr) && o.foreign < attr.ForeignVersion })
				if _ = k.revalidate(k.life, &attr, false); doubted || !k.copies.checkedByKernel(&attr) {
					_ = k.refresh(k.life, subject{inode: inode})
				}
				if k.copies.unsettled(&attr) {
					k.settleEnd(inode, 0)
				}
			}
			if err != nil || isDir(&attr) {
				dirs[inode] = true
			}
		}
		k.retrace(dirs)
	})
}

// dropLate takes back a copy that may be good, but that no callback covers for all of its
// timeout, as when this process was paused before it wrote the reply.
func (fs *filesystem) dropLate(s subject) {
	fs.background(func() {
		// The kernel may take in the reply after the first notice. Either fails if it has no copy.
		for _, after := range []time.Duration{0, retryEvery, slack} {
			if pace.Sleep(fs.life, after); s.name == "" {
				_ = fs.device.DropAttrs(s.inode)
			} else {
				_ = fs.device.DropName(fs.life, s.inode, s.name, true)
			}
		}
	})
}
