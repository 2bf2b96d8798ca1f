package credentials

import (
	"crypto/x509"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// revocations is a verified revocation list. Nil is the empty list.
type revocations struct {
	*x509.RevocationList
	serials map[string]bool
}

func parseRevocations(der []byte, ca *x509.Certificate) (*revocations, error) {
	list, err := x509.ParseRevocationList(der)
	if err == nil {
		err = list.CheckSignatureFrom(ca)
	}
	if err != nil {
		return nil, errs.Invalid.Errorf("the revocation list is not this cluster's: %w", err)
	}
	r := &revocations{list, map[string]bool{}}
	for _, entry := range list.RevokedCertificateEntries {
		r.serials[entry.SerialNumber.Text(16)] = true
	}
	return r, nil
}

func readRevocations(dir string, ca *x509.Certificate) (*revocations, error) {
	path := filepath.Join(dir, revokedFile)
	blocks, err := readBlocks(path, pemRevocations, ReadText)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r, err := parseRevocations(blocks[0], ca)
	if err != nil {
		return nil, errs.Invalid.Errorf("%s: %w: copy the file again", path, err)
	}
	return r, nil
}

func (r *revocations) write(dir string) error {
	if r == nil {
		return nil
	}
	return replace(filepath.Join(dir, revokedFile), encode(pemRevocations, r.Raw), public)
}

// save writes r unless dir has it or a later one, as from another daemon of the host.
func (r *revocations) save(dir string, ca *x509.Certificate) error {
	return Locked(dir, func() error {
		if saved, _ := readRevocations(dir, ca); saved.number() >= r.number() { // a damaged one is replaced
			return nil
		}
		return r.write(dir)
	})
}

func (r *revocations) has(serial string) bool { return r != nil && r.serials[serial] }

func (r *revocations) number() int64 {
	if r == nil || r.Number == nil {
		return 0
	}
	return r.Number.Int64()
}

func (r *revocations) bytes() []byte {
	if r == nil {
		return nil
	}
	return r.Raw
}

func (r *revocations) list() []string {
	if r == nil {
		return nil
	}
	return slices.Collect(maps.Keys(r.serials))
}
