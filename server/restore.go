package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"skerry/datastore"
	"skerry/datastore/snapshot"
	"skerry/internal/atomicfile"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/server/internal/keyring"
	"skerry/server/internal/servers"
	"skerry/server/internal/tokens"
)

// Verified describes a snapshot whose checksum is right.
type Verified struct {
	snapshot.Header
	Records int `json:"records"`
	// Unlocked is whether the token, or this server's own keys, open the keys in it.
	Unlocked bool `json:"unlocked"`

	ring *keyring.Ring
}

// Verify reads a whole snapshot, and changes nothing. A token that does not open it is an error.
func Verify(o Options, file io.Reader) (v Verified, err error) {
	var keys []byte
	if v.Header, err = snapshot.Read(file, func(r datastore.Record) error {
		if v.Records++; r.Key == keyring.StoreKey {
			keys = r.Value
		}
		return nil
	}); err != nil {
		return v, err
	}
	sealed, err := keyring.ParseSealed(keys)
	if err != nil {
		return v, err
	}
	given := tokens.Password(o.Join.Token)
	own, _ := o.ringFile().Read()
	if own == nil || given != "" && given != own.Token && !tokens.Retired(own, given) {
		v.ring, err = sealed.Open(keyring.ServerKey{}, given)
	} else {
		key, _ := o.serverKey() // the token may do
		v.ring, err = sealed.Open(key, own.Token, given)
	}
	if v.Unlocked = err == nil; errors.Is(err, keyring.ErrLocked) {
		if given == "" {
			return v, nil
		}
		err = health.Problemf(giveToken, "the token does not open this snapshot")
	}
	return v, err
}

const giveToken = "give --token the server token that the cluster had when the snapshot was taken"

// Restore replaces a stopped server's datastore with a snapshot's, and keeps the old one.
func Restore(ctx context.Context, o Options, file io.ReadSeeker) error {
	v, err := Verify(o, file)
	if err != nil {
		return err
	}
	if !v.Unlocked {
		return health.Problemf(giveToken, "the keys in this snapshot are locked")
	}
	// Only a whole datastore says which kind the server had.
	if err := o.db().Settle(ctx); err != nil {
		return err
	}
	kind := map[bool]string{false: "SQLite", true: "etcd"}[o.raft()]
	return o.whileStopped(fmt.Sprintf("restored into %s from %s's snapshot at revision %d", kind, v.Node, v.Revision), func() error {
		ring, sealed, err := o.restoredKeys(v.ring)
		if err != nil {
			return err
		}
		records := func(yield func(datastore.Record) error) error {
			if _, err := file.Seek(0, io.SeekStart); err != nil {
				return err
			}
			_, err := snapshot.Read(file, func(r datastore.Record) error {
				if r.Key == keyring.StoreKey {
					r.Value = sealed
				}
				return yield(r)
			})
			return err
		}
		old, err := o.db().Replace(ctx, datastore.Content{Revision: v.Revision, Records: newLineage(records), Etcd: o.raft(), Now: o.now()})
		if err == nil {
			err = errors.Join(o.ringFile().Write(ring), o.tokenFiles().Write(ring, o.Server.AgentToken))
		}
		if err != nil {
			return err
		}
		log.Infof("Restored %d records from the snapshot that %s took on %s", v.Records, v.Node, v.Created.Format("2006-01-02 at 15:04:05 MST"))
		if flags := servers.SharedSettings(o.Settings, ring).Differences(v.Settings); len(flags) > 0 {
			log.Warnf("The cluster ran with other settings. Fix: start the server with %s", strings.Join(flags, ", "))
		}
		o.logNextSteps(old)
		return nil
	})
}

// restoredKeys seals the ring for this server, which can thus open it even if
// the power is cut before its own copy is written.
func (o Options) restoredKeys(saved *keyring.Ring) (ring *keyring.Ring, sealed []byte, err error) {
	ring = saved
	if own, _ := o.ringFile().Read(); own != nil && bytes.Equal(own.GossipKey, saved.GossipKey) {
		// Tokens and CAs that were rotated away since must not come back.
		if missed := tokens.Retired(saved, own.Token) || len(saved.PastServerCAs) > len(own.PastServerCAs); !missed {
			ring, own.Secrets = own, saved.Secrets
		}
	} else if own != nil {
		if err := keyring.File(fmt.Sprintf("%s.old-%d", o.ringFile(), o.now().Unix())).Write(own); err != nil {
			return nil, nil, err
		}
	}
	key, err := o.serverKey()
	if err != nil {
		return nil, nil, err
	}
	sealed, err = keyring.Seal(ring, [][]byte{key.Public()})
	return ring, sealed, err
}

// Reset makes a stopped server the only member of its etcd, with all the data that it has.
func Reset(ctx context.Context, o Options) error {
	if err := o.db().Settle(ctx); err != nil {
		return err
	}
	if !o.db().HasEtcd() {
		return health.Problemf("leave --cluster-reset out; to restore a snapshot, run `skerry snapshot restore FILE`", "%s holds no etcd to reset", o.db())
	}
	return o.whileStopped("reset", func() error {
		old, err := o.db().Rebuild(ctx, o.now(), newLineage)
		if err == nil {
			log.Infof("This server is now the only member of its cluster")
			o.logNextSteps(old)
		}
		return err
	})
}

// newLineage drops the servers, which must join again, and lets agents know that writes may be gone.
func newLineage(records datastore.Records) datastore.Records {
	return func(yield func(datastore.Record) error) error {
		if err := datastore.Without(records, servers.Prefix, lineageKey)(yield); err != nil {
			return err
		}
		return yield(datastore.Record{Key: lineageKey, Value: []byte(rand.Text())})
	}
}

// resetFlag says what was last done to the datastore, until the server next starts.
func (o Options) resetFlag() string { return o.DataDir.Join("server", "db", "reset-flag") }

// whileStopped does nothing twice running: a service that still has the flag
// would fill the disk with old data.
func (o Options) whileStopped(outcome string, change func() error) error {
	if o.external() {
		return health.Problemf("restore the external datastore by its own means; to restore on this server, remove --datastore-endpoint and run `skerry server --cluster-reset --cluster-reset-restore-path=FILE`",
			"this server keeps no data of its own")
	}
	lock, err := datadir.Open(o.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if done, _ := os.ReadFile(o.resetFlag()); string(done) == outcome && o.hasData() {
		log.Infof("The datastore has already been %s, and has not been used since. Start the server without --cluster-reset", outcome)
		return nil
	}
	_ = os.Remove(o.resetFlag()) // it would be wrong if the change were cut short
	if err := change(); err != nil {
		return err
	}
	return atomicfile.Write(o.resetFlag(), []byte(outcome), 0o600)
}

func (o Options) logNextSteps(old string) {
	if old != "" {
		log.Infof("The data from before is kept in %s", old)
	}
	log.Infof("Now start the server, without --cluster-reset")
	if o.raft() {
		log.Infof("On each other server, move server/db/etcd out of the data directory, and start it with --server")
	}
}
