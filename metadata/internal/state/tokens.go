package state

import (
	"bytes"
	"crypto/sha256"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// maxCancelled bounds the tokens that are cancelled and have yet to expire.
	maxCancelled = 1 << 20
	// cancelledGrace is for how many seconds one is kept after that, as gateways' clocks differ.
	cancelledGrace = 3600
)

func cancelledKey(token *wire.TokenDigest) ([]byte, error) {
	if len(token.Sha256) != sha256.Size || token.ExpiresUnix <= 0 {
		return nil, errs.Invalid.Errorf("a token is named by its SHA-256 and its expiry")
	}
	return cancelledTable.named(uint64(token.ExpiresUnix), token.Sha256), nil
}

// CheckToken answers wire.CheckToken.
func (v View) CheckToken(token *wire.TokenDigest) (*wire.TokenState, error) {
	key, err := cancelledKey(token)
	if err != nil {
		return nil, err
	}
	return &wire.TokenState{Cancelled: v.has(key)}, nil
}

// CancelToken answers wire.CancelToken. It also forgets some tokens that have expired.
func (tx *Tx) CancelToken(token *wire.TokenDigest) (*wire.Empty, error) {
	key, err := cancelledKey(token)
	if err != nil || tx.view.has(key) {
		return new(wire.Empty), err
	}
	var expired [][]byte
	for key := range tx.view.Scan(cancelledTable.key(1), cancelledTable.key(uint64(max(tx.now.Seconds-cancelledGrace, 1)))) {
		if expired = append(expired, bytes.Clone(key)); len(expired) == backgroundBudget {
			break
		}
	}
	count := uint64(1)
	if value, ok := tx.view.Get(cancelledTable.key(0)); ok {
		count += decodeNumber(value) - uint64(len(expired))
	}
	if count > maxCancelled {
		return nil, errs.TooBig.Errorf("%d tokens are cancelled and have yet to expire: revoke the certificate behind this one instead", maxCancelled)
	}
	for _, key := range expired {
		tx.txn.Delete(key)
	}
	tx.txn.Set(key, nil)
	tx.txn.Set(cancelledTable.key(0), encodeNumber(count))
	return new(wire.Empty), nil
}
