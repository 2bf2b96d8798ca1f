package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/pace"
)

const (
	// limitedDir is a volume with a quota of limitedTo.
	limitedDir = "/limited"
	limitedTo  = 3 << 20
	markerSize = 300 << 10
	// snapshotsKept is how many are there at once.
	snapshotsKept = 2
)

// volumes takes snapshots of the workloads' files and fills a quota, among the faults. Undo takes
// a snapshot every second meanwhile, so nearly every change makes history.
type volumes struct {
	t *rig.T
	// The two clients race for the quota.
	clients [2]*client.Client
	// taken counts the snapshots, and digests has what each of the last ones showed when it was new.
	taken   int
	digests map[int]map[string]string
}

func startVolumes(t *rig.T, c *rig.Cluster) *volumes {
	v := &volumes{t: t, digests: map[int]map[string]string{}}
	for i := range v.clients {
		var err error
		v.clients[i], err = client.Connect(t.Soon(), c.ConfigPath())
		t.Must(err)
	}
	_, err := v.clients[0].SetVolume(t.Soon(), "/", client.VolumeChange{Undo: new(5 * time.Minute)})
	t.Must(err)
	_, err = v.clients[0].CreateVolume(t.Soon(), limitedDir, client.VolumeChange{Quota: new(int64(limitedTo)), Undo: new(time.Duration(0))})
	t.Must(err)
	return v
}

func (v *volumes) run(ctx context.Context) {
	for dice := v.t.Dice(97); pace.Sleep(ctx, between(dice, 2*time.Second, 6*time.Second)); {
		v.round()
	}
}

func (v *volumes) round() {
	v.t.Check("snapshots", v.snapshot())
	v.t.Check("quotas", v.fillQuota())
}

func (v *volumes) snapshot() error {
	ctx, c, n := v.t.Context(), v.clients[0], v.taken
	if err := c.Put(ctx, "/marker", bytes.NewReader(rig.Pattern(n).Bytes(0, markerSize)), 0, 0o644); err != nil {
		return err
	}
	_, err := c.CreateSnapshot(ctx, "/", fmt.Sprint(n))
	if v.taken++; err == nil {
		v.digests[n], err = v.digest(n)
	}
	if err != nil || n < snapshotsKept {
		return err
	}
	return v.drop(n - snapshotsKept)
}

// digest reads all of a snapshot, and checks that it has the marker that was written just before it.
func (v *volumes) digest(n int) (map[string]string, error) {
	files, top, all := v.clients[1].FS(v.t.Context()), fmt.Sprint(".snapshot/", n), map[string]string{}
	if marker, err := fs.ReadFile(files, top+"/marker"); !bytes.Equal(marker, rig.Pattern(n).Bytes(0, markerSize)) {
		return nil, errors.Join(err, fmt.Errorf("snapshot %d lacks what was written before it", n))
	}
	return all, fs.WalkDir(files, top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		sum := crc32.NewIEEE()
		if err == nil && entry.Type().IsRegular() {
			var f fs.File
			if f, err = files.Open(name); err == nil {
				_, err = io.Copy(sum, f)
				err = errors.Join(err, f.Close())
			}
		}
		if err == nil {
			all[name] = fmt.Sprint(info.Mode(), info.Size(), info.ModTime().UnixNano(), sum.Sum32())
		}
		return err
	})
}

// drop deletes a snapshot, unless it has changed.
func (v *volumes) drop(n int) error {
	then := v.digests[n]
	now, err := v.digest(n)
	if err != nil {
		return err
	}
	for name := range then {
		if now[name] != then[name] || len(now) != len(then) {
			return fmt.Errorf("snapshot %d had %d names and has %d; %s was %q and is %q", n, len(then), len(now), name, then[name], now[name])
		}
	}
	delete(v.digests, n)
	return v.clients[0].DeleteSnapshot(v.t.Context(), "/", fmt.Sprint(n))
}

// fillQuota has both clients write until they are refused.
func (v *volumes) fillQuota() error {
	ctx := v.t.Context()
	var failures [2]error
	var waits []func()
	for i, c := range v.clients {
		waits = append(waits, v.t.Go(func() {
			f, err := c.OpenFile(ctx, path.Join(limitedDir, fmt.Sprint(i)), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
			if err != nil {
				failures[i] = err
				return
			}
			for written := 0; err == nil && written <= limitedTo; written += 32 << 10 {
				_, err = f.Write(make([]byte, 32<<10))
			}
			if err = errors.Join(err, f.Close()); !errors.Is(err, syscall.EDQUOT) {
				failures[i] = errors.Join(err, errors.New("a writer was not refused for the quota"))
			}
		}))
	}
	for _, wait := range waits {
		wait()
	}
	c, total := v.clients[0], int64(0)
	entries, err := c.ReadDir(ctx, limitedDir)
	for _, e := range entries {
		info, _ := e.Info() // it cannot fail
		total += info.Size()
	}
	volume, failure := c.Volume(ctx, limitedDir)
	if err = errors.Join(err, failure, failures[0], failures[1]); err != nil {
		return err
	}
	if total > limitedTo || volume.Bytes != total {
		return fmt.Errorf("under a quota of %d the files have %d bytes, and the volume counts %d", limitedTo, total, volume.Bytes)
	}
	for _, e := range entries {
		f, err := c.Create(ctx, path.Join(limitedDir, e.Name())) // which truncates it
		if err != nil {
			return err
		}
		if err := f.Close(); err != nil {
			return err
		}
	}
	return nil
}

// finish checks the last snapshots, and leaves nothing that takes space.
func (v *volumes) finish() {
	t, c := v.t, v.clients[0]
	v.round()
	for n := range v.digests {
		t.Check("snapshots", v.drop(n))
	}
	_, err := c.SetVolume(t.Soon(), "/", client.VolumeChange{Undo: new(time.Duration(0))})
	t.Must(errors.Join(err, c.Remove(t.Soon(), "/marker"), c.Close(), v.clients[1].Close()))
}
