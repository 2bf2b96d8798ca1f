package credentials

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// Access is what a block token allows. Writing includes reading.
type Access byte

// The kinds of access.
const (
	Read Access = iota + 1
	Write
)

// A token is signed together with its block and its holder's name, so it is of
// no use to anyone who overhears it:
//
//	version u8 | access u8 | expiry in Unix milliseconds u64 | 22 bytes of HMAC-SHA256
const (
	// TokenSize is the length of a token.
	TokenSize    = 32
	tokenHead    = 10
	tokenVersion = 1
)

// TokenKey signs and checks block tokens. Every node has the same one, so a
// token outlives the NameNode that signed it.
type TokenKey []byte

// TokenKey is nil unless the bundle is a node's, and has been read.
func (b *Bundle) TokenKey() TokenKey {
	if c := b.current.Load(); c != nil {
		return c.tokenKey
	}
	return nil
}

// Sign returns a token.
func (k TokenKey) Sign(holder string, block ids.Block, access Access, expires time.Time) []byte {
	head := append(make([]byte, 0, tokenHead+sha256.Size), tokenVersion, byte(access))
	return k.seal(binary.BigEndian.AppendUint64(head, uint64(expires.UnixMilli())), holder, block)
}

// keyedMACs spares keying a hash for each token, which would be a twentieth of a short read.
var keyedMACs = sync.Pool{New: func() any { return new(keyedMAC) }}

type keyedMAC struct {
	hash.Hash
	key TokenKey
}

func (k TokenKey) seal(head []byte, holder string, block ids.Block) []byte {
	mac := keyedMACs.Get().(*keyedMAC)
	defer keyedMACs.Put(mac)
	if mac.Hash == nil || !hmac.Equal(mac.key, k) {
		*mac = keyedMAC{hmac.New(sha256.New, k), slices.Clone(k)}
	}
	mac.Reset()
	mac.Write(append(binary.BigEndian.AppendUint64(head[:tokenHead:tokenHead], uint64(block)), holder...))
	return mac.Sum(head)[:TokenSize]
}

// Check fails with errs.Lapsed if a new token would do, and else with errs.Denied.
func (k TokenKey) Check(token []byte, holder string, block ids.Block, access Access) error {
	if len(token) == TokenSize && token[0] > tokenVersion {
		return errs.TooNew.Errorf("the block token has version %d and this steadfs reads %d: upgrade it", token[0], tokenVersion)
	}
	if len(k) == 0 || len(token) != TokenSize || !hmac.Equal(token, k.seal(token[:tokenHead:tokenHead], holder, block)) {
		return errs.Denied.Errorf("%s has no token for block %d", holder, block)
	}
	if Access(token[1]) < access {
		return errs.Denied.Errorf("%s may only read block %d", holder, block)
	}
	if late := time.Since(time.UnixMilli(int64(binary.BigEndian.Uint64(token[2:])))); late > 0 {
		return errs.Lapsed.Errorf("the token for block %d expired %s ago: if this persists, check the clocks", block, late.Round(time.Millisecond))
	}
	return nil
}

// ZooKeeperSecret is the password of the cluster's znodes, or "" unless the bundle
// is a node's. It follows from the key that all nodes and only they have, and does
// not reveal that key.
func (b *Bundle) ZooKeeperSecret() string {
	c, err := b.fresh()
	if err != nil || c.tokenKey == nil {
		return ""
	}
	mac := hmac.New(sha256.New, c.tokenKey)
	mac.Write([]byte("zookeeper"))
	return hex.EncodeToString(mac.Sum(nil))
}
