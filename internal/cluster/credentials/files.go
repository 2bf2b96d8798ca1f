package credentials

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// The files of a bundle that other programs, such as curl, are given.
const (
	CAFile       = "ca.pem"
	IdentityFile = "identity.pem"
	WebTokenFile = "web-token"
)

const (
	revokedFile   = "revoked.pem"
	tokenFile     = "token.key"
	authorityFile = "authority.pem"

	pemCertificate = "CERTIFICATE"
	pemKey         = "PRIVATE KEY"
	pemRevocations = "X509 CRL"
	pemTokenKey    = "STEADFS TOKEN KEY"

	private os.FileMode = 0o600
	public  os.FileMode = 0o644
)

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// decode returns the contents of the blocks of one kind, of which there must be some.
func decode(path string, text []byte, kind string) (found [][]byte, err error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			found = append(found, block.Bytes)
		}
	}
	if found == nil {
		return nil, errs.Invalid.Errorf("%s holds no %s: copy the file again", path, kind)
	}
	return found, nil
}

func readBlocks(path, kind string, read func(string) ([]byte, error)) ([][]byte, error) {
	text, err := read(path)
	if err != nil {
		return nil, err
	}
	return decode(path, text, kind)
}

func readCertificates(path string) (certs []*x509.Certificate, err error) {
	blocks, err := readBlocks(path, pemCertificate, ReadText)
	for _, der := range blocks {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, errs.Invalid.Errorf("%s is damaged (%w): copy the file again", path, err)
		}
		certs = append(certs, cert)
	}
	return certs, err
}

// readSecret refuses a key that is not private.
func readSecret(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode()&0o077 != 0 {
		return nil, errs.Invalid.Errorf("other users have access to the key %s: run 'chmod 600' on it", path)
	}
	return ReadText(path)
}

// ReadText reads a file that may have passed through an editor on Windows: it is
// UTF-8, unless a byte order mark says otherwise.
func ReadText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	return text, err
}

// replace durably writes a file. It gets its directory's owner, so that root
// can renew a bundle that daemons read as another user.
func replace(path string, content []byte, mode os.FileMode) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return err
	}
	if info, err := os.Stat(dir); err == nil {
		owner := info.Sys().(*syscall.Stat_t)
		_ = f.Chown(int(owner.Uid), int(owner.Gid)) // only root can, or needs to
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return disk.OS{}.SyncDir(dir)
}

// WritePublic durably writes a file that is no secret into a bundle's directory.
func WritePublic(path string, content []byte) error { return replace(path, content, public) }

// Locked runs f while no other process changes dir.
func Locked(dir string, f func() error) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = d.Close() }()
	if err := unix.Flock(int(d.Fd()), unix.LOCK_EX); err != nil {
		return &os.PathError{Op: "lock", Path: dir, Err: err}
	}
	return f()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}
