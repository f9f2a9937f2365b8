package keyring

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"skerry/datastore"
	"skerry/internal/health"
	"skerry/internal/supervise"
)

// StoreKey is where the datastore has the sealed ring.
const StoreKey = "/skerry/keys"

// Keeper keeps a running server's ring the same as the datastore's.
type Keeper struct {
	Store *datastore.Client
	File  File
	Key   ServerKey
	// Password is that of the token in the settings, if there is one.
	Password string
	// Servers returns the public keys of all servers.
	Servers func(context.Context) ([][]byte, error)

	mu      sync.Mutex // held while the ring is read from or written to the store
	current atomic.Pointer[Ring]
}

// Load starts from the server's copy.
func (k *Keeper) Load() error {
	r, err := k.File.Read()
	k.current.Store(r)
	return err
}

// Ring returns the current ring, which must not be changed.
func (k *Keeper) Ring() *Ring { return k.current.Load() }

// Sync takes the datastore's ring, or gives a new datastore this one.
func (k *Keeper) Sync(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, err := k.sync(ctx)
	return err
}

func (k *Keeper) sync(ctx context.Context) (datastore.Entry, error) {
	entry, err := k.Store.Get(ctx, StoreKey)
	switch {
	case err != nil:
		return entry, err
	case entry.Revision == 0 && k.Ring().Edition != "":
		// Agents would be told that their Nodes are gone, and stop their pods.
		return entry, supervise.BadSettings(health.Problemf("correct --datastore-endpoint, or restore the data; to start a new cluster, remove the server folder from the data directory",
			"the datastore is empty, but this server has belonged to a cluster"))
	case entry.Revision == 0:
		if err := k.publish(ctx, entry, k.Ring().Clone()); err != nil {
			return entry, err
		}
		return k.sync(ctx)
	}
	sealed, err := ParseSealed(entry.Value)
	if err != nil || sealed.Edition == k.Ring().Edition {
		return entry, err
	}
	r, err := sealed.Open(k.Key, k.Ring().Token, k.Password)
	if errors.Is(err, ErrLocked) {
		err = supervise.BadSettings(health.Problemf("give --token the server token of the cluster that this datastore belongs to", "%w", err))
	}
	if err != nil {
		return entry, err
	}
	return entry, k.adopt(r)
}

// Change edits the ring for all servers.
func (k *Keeper) Change(ctx context.Context, edit func(*Ring) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		entry, err := k.sync(ctx)
		if err != nil {
			return err
		}
		r := k.Ring().Clone()
		if err := edit(r); err != nil {
			return err
		}
		if err := k.publish(ctx, entry, r); !errors.Is(err, datastore.ErrConflict) {
			return err
		}
	}
}

func (k *Keeper) publish(ctx context.Context, entry datastore.Entry, r *Ring) error {
	servers, err := k.Servers(ctx)
	if err != nil {
		return err
	}
	if entry.Value, err = Seal(r, append(servers, k.Key.Public())); err != nil {
		return err
	}
	if err := k.Store.Put(ctx, entry); err != nil {
		return err
	}
	return k.adopt(r)
}

func (k *Keeper) adopt(r *Ring) error {
	if err := k.File.Write(r); err != nil {
		return err
	}
	k.current.Store(r)
	return nil
}
