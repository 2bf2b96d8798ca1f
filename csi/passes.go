package csi

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/steadfs/steadfs/csi/internal/mounts"
	"github.com/steadfs/steadfs/csi/internal/seal"
	"github.com/steadfs/steadfs/csi/internal/store"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/admission"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// A node has no credentials of its own. Its id ends in a public key, and attaching a volume to it
// seals that volume's credential to the key. The controller gets each credential once and keeps it,
// sealed to its own key, so pods can move while the authority's NameNode is down.

const (
	// passKey is a pass's in the publish context.
	passKey      = "pass"
	keySeparator = "/"
	// joinPatience bounds getting one credential, and its token's life.
	joinPatience = 30 * time.Second
)

func (c *controller) ControllerPublishVolume(ctx context.Context, r *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	access, err := accessOf(r.VolumeCapability)
	if err = cmp.Or(need("a volume id", r.VolumeId != ""), need("a node id", r.NodeId != ""), err); err != nil {
		return nil, err
	}
	to, err := seal.ParseAddress(r.NodeId[strings.LastIndex(r.NodeId, keySeparator)+1:])
	if err != nil {
		return nil, errs.NotFound.Errorf("%q is not an id that a node's driver has given: run those with no admin's credentials", r.NodeId)
	}
	pass, err := c.pass(ctx, r.VolumeId, r.Readonly || access.IsReadOnly())
	if err != nil {
		return nil, err
	}
	sealed, err := to.Seal(r.VolumeId, pass)
	return &spec.ControllerPublishVolumeResponse{PublishContext: map[string]string{passKey: sealed}}, err
}

// ControllerUnpublishVolume has nothing to undo: the node removes its credential when it unstages.
func (*controller) ControllerUnpublishVolume(_ context.Context, r *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	return new(spec.ControllerUnpublishVolumeResponse), need("a volume id", r.VolumeId != "")
}

// pass gives a credential that reaches only one volume.
func (c *controller) pass(ctx context.Context, handle string, readOnly bool) (seal.Pass, error) {
	name := store.NameOf(handle)
	if id, ours := store.ParseID(handle); ours {
		name = id.Name
	}
	return change(ctx, c, "volume", name, func(life context.Context, s *store.Store) (seal.Pass, error) {
		v, err := c.cluster.find(ctx, handle) // nothing has been done yet, so it may end with the call
		pass := seal.Pass{Volume: v.ID.Volume, Path: v.Path, ReadOnly: readOnly}
		if err == nil && !c.cluster.config.Security.Insecure {
			pass.Bundle, err = c.bundle(life, s, name, pass)
		}
		return pass, err
	})
}

func (c *controller) bundle(ctx context.Context, s *store.Store, name store.Name, pass seal.Pass) (map[string]string, error) {
	own := credentials.At(c.cluster.config.Security.Credentials)
	key, err := keyOf(own)
	if err != nil {
		return nil, err
	}
	sealed, err := s.Pass(ctx, pass.Volume, pass.ReadOnly)
	if err != nil {
		return nil, err
	}
	label := fmt.Sprint("kept ", pass.Volume, pass.ReadOnly)
	kept, _ := key.Open(label, sealed) // there is none, or the controller has a new key
	left := lifeLeft(own, kept.Bundle)
	if left > credentials.Validity/3 {
		return kept.Bundle, nil
	}
	if pass.Bundle, err = c.join(ctx, name, pass); err != nil {
		if left > 0 { // the mount renews it when it can
			return kept.Bundle, nil
		}
		return nil, errs.Unavailable.Errorf("cannot get the volume its credential (%s): a NameNode that runs must have the directory 'authority'", err.Error())
	}
	if sealed, err = key.Address().Seal(label, pass); err != nil {
		return nil, err
	}
	return pass.Bundle, s.KeepPass(ctx, pass.Volume, pass.ReadOnly, sealed)
}

func keyOf(own *credentials.Bundle) (seal.Key, error) {
	pair, err := own.KeyPair()
	if err != nil {
		return seal.Key{}, err
	}
	secret, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return seal.Key{}, err
	}
	return seal.KeyFrom(secret)
}

// lifeLeft is zero for a bundle that is missing, revoked or expired.
func lifeLeft(own *credentials.Bundle, bundle map[string]string) time.Duration {
	block, _ := pem.Decode([]byte(bundle[credentials.IdentityFile]))
	if block == nil {
		return 0
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err == nil {
		_, err = own.Verify(cert)
	}
	if err != nil {
		return 0
	}
	return time.Until(cert.NotAfter)
}

// joinDir is the same each time, as a process remembers every place that it has read a config file from.
var joinDir = "steadfs-csi-" + rand.Text()

// join lets a volume's mounts into the cluster, as a token lets a host in.
func (c *controller) join(ctx context.Context, name store.Name, pass seal.Pass) (bundle map[string]string, err error) {
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	release, err := c.joining.Take(ctx, joinDir)
	if err != nil {
		return nil, err
	}
	defer release()
	// A name is given out once, and an earlier try may have used one.
	id := credentials.Identity{Name: fmt.Sprintf("csi.%s.%s", name, strings.ToLower(rand.Text()[:8])), Role: credentials.Client, Volumes: []ids.Volume{pass.Volume}}
	if pass.ReadOnly {
		id.Role = credentials.ReadOnly
	}
	dir := filepath.Join(os.TempDir(), joinDir)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	env := daemon.Env{Config: c.cluster.config.Current(), Network: rpc.TCP{}, Log: c.tasks.log}
	address, token, err := admission.Invite(ctx, env, id, credentials.Validity, joinPatience)
	if err == nil {
		err = admission.Join(ctx, env.Network, address, token, id.Name, filepath.Join(dir, "steadfs.toml"))
	}
	bundle = map[string]string{}
	for _, file := range mounts.BundleFiles {
		if err == nil {
			var text []byte
			text, err = os.ReadFile(filepath.Join(dir, credentials.BundleDir, file))
			bundle[file] = string(text)
		}
	}
	return bundle, err
}

// pass opens what the controller has sent. A driver that is a controller too needs nothing sent.
func (n *node) pass(ctx context.Context, r *spec.NodeStageVolumeRequest, readOnly bool) (seal.Pass, error) {
	sealed := r.PublishContext[passKey]
	switch {
	case n.controller != nil:
		return n.controller.pass(ctx, r.VolumeId, readOnly)
	case sealed == "":
		return seal.Pass{}, errs.InUse.Errorf("the volume is not attached to this node: the CSIDriver needs attachRequired, and a controller with no --node-id")
	}
	pass, err := n.mounts.Key.Open(r.VolumeId, sealed)
	if errors.Is(err, seal.ErrForeign) {
		err = errs.InUse.Errorf("the volume was attached to another key than this node's, as when its state directory has been lost: delete the VolumeAttachment, and Kubernetes makes another")
	}
	return pass, err
}
