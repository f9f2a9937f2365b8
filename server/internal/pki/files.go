package pki

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/keyutil"

	"skerry/internal/atomicfile"
	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/textfile"
	"skerry/server/internal/keyring"
)

const maxFileBytes = 256 << 10

// Dir is a folder of keys and certificates.
type Dir string

// Pair returns the files of a CA or a leaf.
func (d Dir) Pair(name string) certs.Pair { return certs.Pair(filepath.Join(string(d), name)) }

// ServiceKey is the file of the key that signs service-account tokens.
func (d Dir) ServiceKey() string { return d.Pair("service").Key() }

// Files that the components read, made from the ring at each start.
const (
	// ServerBundleFile vouches for the API to pods and kubeconfigs.
	ServerBundleFile = paths.RunServer + "/server-bundle.crt"
	// ServiceKeysFile has the keys whose service-account tokens are accepted.
	ServiceKeysFile = paths.RunServer + "/service-keys.pem"
)

// TrustedFile has Authority.Trusted.
func TrustedFile(ca string) string { return filepath.Join(paths.RunServer, ca+"-trusted.crt") }

// SignerFile has the CA's own certificate alone, as the controller manager wants it.
func SignerFile(ca string) string { return filepath.Join(paths.RunServer, ca+"-signer.crt") }

// WriteFiles stores the CAs in dir, and the files that are made from them.
func (a *Authority) WriteFiles(dir Dir) error {
	errs := []error{
		atomicfile.Write(dir.ServiceKey(), []byte(a.ring.ServiceKey), 0o600),
		atomicfile.Write(ServiceKeysFile, []byte(a.ring.ServiceKey+a.ring.FormerServiceKeys), 0o600),
		atomicfile.Write(ServerBundleFile, []byte(a.serverBundle()), 0o644),
	}
	for name, ca := range a.cas {
		errs = append(errs,
			atomicfile.Write(dir.Pair(name).Key(), []byte(a.ring.CAs[name].Key), 0o600),
			atomicfile.Write(dir.Pair(name).Cert(), []byte(a.ring.CAs[name].Cert), 0o644),
			atomicfile.Write(TrustedFile(name), certs.Encode(a.Trusted(name)...), 0o644),
			atomicfile.Write(SignerFile(name), certs.Encode(ca.Chain[0]), 0o644))
	}
	return errors.Join(errs...)
}

// Set is some or all of a cluster's signing keys.
type Set struct {
	CAs        map[string]keyring.CA
	ServiceKey string
}

// ReadSet reads and checks whichever of them are in dir.
func ReadSet(dir Dir) (Set, error) {
	const fix = "give each CA as NAME.crt, its own certificate first, and NAME.key, both in PEM"
	set := Set{CAs: map[string]keyring.CA{}}
	for _, name := range caNames() {
		certificate, errCert := textfile.Read(dir.Pair(name).Cert(), maxFileBytes)
		key, errKey := textfile.Read(dir.Pair(name).Key(), maxFileBytes)
		if errors.Is(errCert, fs.ErrNotExist) && errors.Is(errKey, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(errCert, errKey); err != nil {
			return set, health.Problemf(fix, "%w", err)
		}
		ca, err := certs.ParseCA(certificate, key)
		if err != nil {
			return set, health.Problemf(fix, "the CA %s cannot be used: %w", dir.Pair(name), err)
		}
		set.CAs[name] = keyring.CA{Cert: string(certs.Encode(ca.Chain...)), Key: asLines(key)}
	}
	if _, err := os.Stat(dir.ServiceKey()); errors.Is(err, fs.ErrNotExist) {
		return set, nil
	}
	key, err := textfile.Read(dir.ServiceKey(), maxFileBytes)
	if err == nil {
		set.ServiceKey, err = serviceKeys(key)
	}
	if err != nil {
		return set, health.Problemf("give an RSA or ECDSA key in PEM", "the service-account key %s cannot be used: %w", dir.ServiceKey(), err)
	}
	return set, nil
}

// serviceKeys rewrites keys in the one form that the API server both signs and
// verifies with. Any after the first only verify.
func serviceKeys(text []byte) (string, error) {
	if _, err := certs.ParseKey(text); err != nil {
		return "", fmt.Errorf("it %w", err)
	}
	var all []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		one := pem.EncodeToMemory(block)
		if key, err := certs.ParseKey(one); err == nil {
			if one, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
				return "", errors.New("it is of another kind")
			}
		}
		all = append(all, one...)
	}
	return string(all), nil
}

func asLines(text []byte) string { return string(bytes.TrimSpace(text)) + "\n" }

// Whole reports whether no key is missing.
func (s Set) Whole() bool { return len(s.CAs) == len(caNames()) && s.ServiceKey != "" }

// Complete makes the keys that are missing.
func (s *Set) Complete(now time.Time) error {
	for _, name := range caNames() {
		if _, given := s.CAs[name]; !given {
			certificate, key, err := certs.NewCA(name, now)
			if err != nil {
				return err
			}
			s.CAs[name] = keyring.CA{Cert: string(certificate), Key: string(key)}
		}
	}
	if s.ServiceKey != "" {
		return nil
	}
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	s.ServiceKey = string(key)
	return err
}
