package credentials

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// Each limit is a unit of the certificate's subject. Every release refuses a unit that it does
// not know, so none takes a limited certificate for an unlimited one.
const (
	volumeUnit    = "volume="
	allSquashUnit = "all-squash="
)

// MaxVolumes bounds the volumes that one certificate names.
const MaxVolumes = 64

// Volumes is what a certificate may reach. With none it reaches all.
type Volumes []ids.Volume

// Limited reports whether any volume is out of reach.
func (vs Volumes) Limited() bool { return len(vs) > 0 }

// Reach reports whether a volume is within reach.
func (vs Volumes) Reach(volume ids.Volume) bool { return len(vs) == 0 || slices.Contains(vs, volume) }

// Account is a user and a group.
type Account struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
}

func (a Account) String() string { return fmt.Sprintf("%d:%d", a.UID, a.GID) }

// ParseAccount reads what String wrote.
func ParseAccount(text string) (*Account, error) {
	user, group, _ := strings.Cut(text, ":")
	uid, badUser := strconv.ParseUint(user, 10, 32)
	gid, badGroup := strconv.ParseUint(group, 10, 32)
	if badUser != nil || badGroup != nil {
		return nil, errs.Invalid.Errorf("%q is not a user and a group: give their numbers, as in 1000:1000", text)
	}
	return &Account{uint32(uid), uint32(gid)}, nil
}

// Squashed reports whether the holder may not act as root.
func (id Identity) Squashed() bool { return id.RootSquash || id.AllSquash != nil }

func (id Identity) checkLimits() error {
	switch a := id.AllSquash; {
	case (a != nil || id.Volumes.Limited()) && id.Role != Client && id.Role != ReadOnly:
		return errs.Invalid.Errorf("the role %s cannot be limited to volumes or to one user: use client or read-only", id.Role)
	case len(id.Volumes) > MaxVolumes:
		return errs.Invalid.Errorf("a certificate names at most %d volumes: issue several", MaxVolumes)
	case a != nil && (a.UID == 0 || max(a.UID, a.GID) == math.MaxUint32):
		return errs.Invalid.Errorf("all users cannot be mapped to %s: name an ordinary user, such as 65534:65534", a)
	}
	return nil
}

func (id Identity) limitUnits() (units []string) {
	if id.AllSquash != nil {
		units = append(units, allSquashUnit+id.AllSquash.String())
	}
	for _, volume := range slices.Compact(slices.Sorted(slices.Values(id.Volumes))) {
		units = append(units, fmt.Sprint(volumeUnit, volume))
	}
	return units
}

// takeLimit reports whether a unit was one of limitUnits.
func (id *Identity) takeLimit(unit string) bool {
	if text, ok := strings.CutPrefix(unit, volumeUnit); ok {
		volume, err := strconv.ParseUint(text, 10, 64)
		id.Volumes = append(id.Volumes, ids.Volume(volume))
		return err == nil
	}
	text, ok := strings.CutPrefix(unit, allSquashUnit)
	if ok && id.AllSquash == nil {
		id.AllSquash, _ = ParseAccount(text)
		return id.AllSquash != nil
	}
	return false
}
