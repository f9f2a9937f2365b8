// Package encryption encrypts Secrets in the datastore, in upstream's format,
// and rotates the key on all servers while they run.
package encryption

import (
	"bytes"
	"context"
	"crypto/aes"
	"errors"
	"fmt"
	"time"

	"k8s.io/apiserver/pkg/storage/value"
	aescbc "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"skerry/server/internal/keyring"
)

// None is the provider of a key that leaves Secrets as the API server would.
const None = "identity"

// NewKey returns a key for a provider: aescbc, secretbox or None.
func NewKey(provider string, now time.Time) keyring.Key {
	key := keyring.Key{Name: fmt.Sprintf("%s-%x", now.UTC().Format("20060102"), keyring.Random(4)), Provider: provider}
	if provider != None {
		key.Secret = keyring.Random(32)
	}
	return key
}

func prefix(k keyring.Key) []byte { return fmt.Appendf(nil, "k8s:enc:%s:v1:%s:", k.Provider, k.Name) }

func cipher(k keyring.Key) value.Transformer {
	if k.Provider == "secretbox" {
		return secretbox.NewSecretboxTransformer([32]byte(k.Secret))
	}
	block, _ := aes.NewCipher(k.Secret) // the length was checked
	return aescbc.NewCBCTransformer(block)
}

func encrypts(k keyring.Key) bool { return len(k.Secret) == 32 }

// Transformer always uses the current keys, so that a server follows a change at once.
type Transformer struct {
	Keys func() keyring.Secrets
	// Next is the API server's own: the identity, or a user's providers.
	Next value.Transformer
}

// TransformToStorage implements value.Transformer.
func (t Transformer) TransformToStorage(ctx context.Context, data []byte, about value.Context) ([]byte, error) {
	key := t.Keys().Active
	if !encrypts(key) {
		return t.Next.TransformToStorage(ctx, data, about)
	}
	sealed, err := cipher(key).TransformToStorage(ctx, data, about)
	return append(prefix(key), sealed...), err
}

// TransformFromStorage implements value.Transformer. What is stale is written again by any update.
func (t Transformer) TransformFromStorage(ctx context.Context, data []byte, about value.Context) (plain []byte, stale bool, err error) {
	keys := t.Keys()
	for i, key := range []keyring.Key{keys.Active, keys.Other} {
		if sealed, ok := bytes.CutPrefix(data, prefix(key)); ok && encrypts(key) {
			if len(sealed) <= aes.BlockSize { // upstream's aescbc would panic
				return nil, false, errors.New("the stored Secret is cut short")
			}
			plain, _, err := cipher(key).TransformFromStorage(ctx, sealed, about)
			return plain, i > 0, err
		}
	}
	plain, stale, err = t.Next.TransformFromStorage(ctx, data, about)
	return plain, stale || encrypts(keys.Active), err
}
