package state

import (
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// periods are those of a schedule, in UTC. A week starts on Monday, as time.Truncate has it.
var periods = []struct {
	length time.Duration
	name   string
	keep   func(*wire.Schedule) uint32
}{
	{time.Hour, "hourly-2006-01-02T15", (*wire.Schedule).GetHourly},
	{24 * time.Hour, "daily-2006-01-02", (*wire.Schedule).GetDaily},
	{7 * 24 * time.Hour, "weekly-2006-01-02", (*wire.Schedule).GetWeekly},
}

const (
	// An undo snapshot follows a change by less than a 288th of the time that undo reaches
	// back, and by less than five minutes.
	undoSteps   = 288
	maxUndoStep = 5 * 60
	// quietAfter is how many seconds after its last removal a tree is taken to be gone.
	quietAfter = 2
)

// duePeriod returns the index of a period whose snapshot is yet to be taken, or -1.
func (vol *Volume) duePeriod(now time.Time) int {
	for i, p := range periods {
		if p.keep(vol.Schedule) > 0 && (i >= len(vol.Scheduled) || vol.Scheduled[i] != now.Truncate(p.length).Unix()) {
			return i
		}
	}
	return -1
}

func (vol *Volume) amidRemovals(now int64) bool { return now-vol.Unlinked <= quietAfter }

// undoDue puts a snapshot off for as long as it may while files are being removed, so that it
// has all of a tree or none. A volume that has not changed needs none.
func (vol *Volume) undoDue(now int64) bool {
	step, age := min(vol.UndoSeconds/undoSteps, maxUndoStep), now-vol.Changed
	return vol.Changed != 0 && age != 0 && (age < 0 || age >= step*49/50 || age >= step*4/5 && !vol.amidRemovals(now))
}

// undoExpired counts from when the oldest was superseded: until then it was all that undo had.
func (vol *Volume) undoExpired(now int64) bool {
	return vol.Superseded != 0 && now-vol.Superseded > vol.UndoSeconds
}

func (vol *Volume) over() bool {
	return vol.Removed && vol.Usage.Inodes == 0 && vol.Rows == 0 && vol.Newest == 0
}

// Due lists the volumes for which Tend has something to do.
func (v View) Due(now time.Time, mayGrow bool) (due []ids.Volume) {
	move := v.Moving()
	for vol := range v.volumes(0) {
		if vol.undoExpired(now.Unix()) || !move.concerns(vol.Id) && (vol.over() || mayGrow && (vol.undoDue(now.Unix()) || vol.duePeriod(now) >= 0)) {
			due = append(due, ids.Volume(vol.Id))
		}
	}
	return due
}

// Tend deletes a volume's snapshots whose time is up and, if the state may grow, takes those that are due.
func (tx *Tx) Tend(id ids.Volume, mayGrow bool) error {
	e, now := tx.volume(uint64(id)), tx.now.Value().UTC()
	switch {
	case e == nil:
		return nil
	case e.undoExpired(tx.clock):
		tx.deleteSnapshot(tx.view.namedSnapshot(e.own(tx.timeline(e).Undo)[0]))
		return ErrAgain
	case tx.moving().concerns(e.Id):
		return nil
	case e.over():
		return tx.forgetVolume(e)
	case !mayGrow:
		return nil
	case e.undoDue(tx.clock):
		e.Changed, e.dirty = 0, true
		return tx.takeSnapshot(e, &Snapshot{AmidRemovals: e.amidRemovals(tx.clock)})
	}
	if i := e.duePeriod(now); i >= 0 {
		return tx.takeScheduled(e, i, now.Truncate(periods[i].length))
	}
	return nil
}

func (tx *Tx) takeScheduled(e *volumeEdit, period int, start time.Time) error {
	e.Scheduled = append(e.Scheduled, make([]int64, len(periods)-len(e.Scheduled))...)
	e.Scheduled[period], e.dirty = start.Unix(), true
	s := &Snapshot{Name: []byte(start.Format(periods[period].name)), Period: uint32(period + 1)}
	// If its name is taken or the volume has too many, the older ones stay in its place.
	if err := tx.takeNamed(e, s); errs.KindOf(err) == errs.Exists || errs.KindOf(err) == errs.TooBig {
		return ErrAgain
	}
	keep := periods[period].keep(e.Schedule)
	for _, id := range slices.Backward(slices.Clone(e.own(e.timeline.Named))) {
		if old := tx.view.namedSnapshot(id); old.Period == s.Period && keep > 0 {
			keep--
		} else if old.Period == s.Period {
			tx.deleteSnapshot(old)
		}
	}
	return ErrAgain
}

func (tx *Tx) forgetVolume(e *volumeEdit) error {
	users := tx.view.seconds(userTable, e.Id, backgroundBudget)
	for _, uid := range users {
		tx.txn.Delete(userTable.key(e.Id, uid))
	}
	if len(users) > 0 {
		e.LimitedUsers, e.dirty = e.LimitedUsers-uint32(len(users)), true
		return ErrAgain
	}
	tx.txn.Delete(volumeTable.key(e.Id))
	return nil
}

// OldestUndo returns the oldest undo snapshot of the volumes in which undo keeps bytes, or with
// anything, any history. It is zero if there is none.
func (v View) OldestUndo(anything bool) (oldest ids.Snapshot) {
	for vol := range v.volumes(0) {
		if vol.UndoBytes == 0 && (!anything || vol.Rows == 0) {
			continue
		}
		if undo := v.timeline(vol.Id).Undo; len(undo) > 0 && (oldest == 0 || ids.Snapshot(undo[0]) < oldest) {
			oldest = ids.Snapshot(undo[0])
		}
	}
	return oldest
}

// Yield deletes an undo snapshot before its time, unless that has been done.
func (tx *Tx) Yield(id ids.Snapshot) {
	if s := tx.view.snapshot(uint64(id)); s != nil && s.isUndo() {
		tx.deleteSnapshot(s)
		if e := tx.volume(s.Volume); e != nil && e.Changed == 0 && len(e.own(e.timeline.Undo)) == 0 {
			e.Changed = tx.clock
		}
	}
}
