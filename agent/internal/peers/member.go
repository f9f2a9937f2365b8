package peers

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skerry/internal/certs"
	"skerry/internal/wire"
)

// KeyAnnotation names the key with which a node calls its peers. Only the
// holder of the joined key can write it, so it tells a node from a deleted one
// of the same name, whose certificate is as good.
const KeyAnnotation = "skerry.internal/client-key"

// OwnKey is this node's value of KeyAnnotation.
func (p Peers) OwnKey() (string, error) {
	key, err := certs.ReadKey(p.Identity.Client().Key())
	if err != nil {
		return "", err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	return keyName(public), err
}

func keyName(public []byte) string { return fmt.Sprintf("%x", sha256.Sum256(public)) }

// member returns the Node that a verified certificate names.
func (p Peers) member(leaf *x509.Certificate) (*corev1.Node, error) {
	if name, ok := strings.CutPrefix(leaf.Subject.CommonName, wire.NodeUser("")); ok {
		if node, err := p.Node(name); err == nil {
			return node, nil
		}
	}
	return nil, errors.New("not a node of this cluster")
}

// mayCall judges a caller's verified certificate. A node that has only just
// registered, or runs an older release, has named no key.
func (p Peers) mayCall(leaf *x509.Certificate) error {
	node, err := p.member(leaf)
	if err != nil {
		return err
	}
	if key := node.Annotations[KeyAnnotation]; key != "" && key != keyName(leaf.RawSubjectPublicKeyInfo) {
		return errors.New("the node's name has passed to another key")
	}
	return nil
}
