package wire

import (
	"time"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// GalleryName is the unlisted directory that leads to a directory's snapshots.
const GalleryName = ".snapshot"

// The limits of volumes.
const (
	MaxVolumes = 10_000
	// MaxSnapshots bounds the named snapshots of one volume.
	MaxSnapshots = 1024
	MaxUndo      = 7 * 24 * time.Hour
	DefaultUndo  = 24 * time.Hour
)

// ReservedFor is how long a client may write on the strength of a reservation.
const ReservedFor = time.Second

func usesInode(r *InodeRequest) []Use       { return []Use{{Inode: r.Inode}} }
func usesVolume(r *VolumeRequest) []Use     { return []Use{{Inode: r.Inode, Changes: true}} }
func usesSnapshot(r *SnapshotRequest) []Use { return []Use{{Inode: r.Inode, Changes: true}} }

// Calls about volumes. Those that read take any inode in the volume.
var (
	// CreateVolume returns once all below the directory has joined the volume.
	CreateVolume = declare("Admin.CreateVolume", Spec[VolumeRequest, VolumeInfo]{
		Role: credentials.Admin, Effect: Changes, Level: LevelHolds, Uses: usesVolume, Grows: always[VolumeRequest],
	})
	SetVolume = declare("Admin.SetVolume", Spec[VolumeRequest, VolumeInfo]{Role: credentials.Admin, Effect: Changes, Level: LevelHolds, Uses: usesVolume})
	// RemoveVolume returns once all of the volume has joined the one around it.
	RemoveVolume = declare("Admin.RemoveVolume", Spec[VolumeRequest, Empty]{Role: credentials.Admin, Effect: Changes, Level: LevelHolds, Uses: usesVolume})

	GetVolume   = declare("NameNode.GetVolume", Spec[InodeRequest, VolumeInfo]{Role: credentials.ReadOnly, Effect: Reads, Confined: true, Level: LevelHolds, Uses: usesInode})
	ListVolumes = declare("NameNode.ListVolumes", Spec[VolumesRequest, VolumesReply]{Role: credentials.ReadOnly, Effect: Reads, Confined: true, Level: LevelHolds})
	ListUsers   = declare("NameNode.ListUsers", Spec[UsersRequest, UsersReply]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true, Level: LevelHolds,
		Uses: func(r *UsersRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
	// GetSpaceAt is GetSpace within a volume's limits.
	GetSpaceAt = declare("NameNode.GetSpaceAt", Spec[InodeRequest, Space]{Role: credentials.ReadOnly, Effect: Reads, Confined: true, Uses: usesInode})
	// Reserve needs no permission, as Commit does not.
	Reserve = declare("NameNode.Reserve", Spec[ReserveRequest, Reserved]{
		Role: credentials.Client, Effect: Reads, Confined: true,
		Uses: func(r *ReserveRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
)

// Calls about snapshots. Their files are read with the calls that read any other.
var (
	CreateSnapshot = declare("Admin.CreateSnapshot", Spec[SnapshotRequest, SnapshotInfo]{
		Role: credentials.Admin, Effect: Changes, Level: LevelHolds, Uses: usesSnapshot, Grows: always[SnapshotRequest],
	})
	DeleteSnapshot = declare("Admin.DeleteSnapshot", Spec[SnapshotRequest, Empty]{Role: credentials.Admin, Effect: Changes, Level: LevelHolds, Uses: usesSnapshot})
	RenameSnapshot = declare("Admin.RenameSnapshot", Spec[SnapshotRequest, Empty]{Role: credentials.Admin, Effect: Changes, Level: LevelHolds, Uses: usesSnapshot})
	ListSnapshots  = declare("NameNode.ListSnapshots", Spec[SnapshotsRequest, SnapshotsReply]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true, Level: LevelHolds,
		Uses: func(r *SnapshotsRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Search}} },
	})
	// Diff shows names whatever the permissions of their directories.
	Diff     = declare("Admin.Diff", Spec[DiffRequest, DiffReply]{Role: credentials.Admin, Effect: Reads, Level: LevelHolds})
	ListKept = declare("Admin.ListKept", Spec[KeptRequest, KeptReply]{Role: credentials.Admin, Effect: Reads})
)
