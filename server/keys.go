package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"skerry/datastore"
	"skerry/embed/upstream"
	"skerry/internal/datadir"
	"skerry/internal/gossip"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/version"
	"skerry/server/internal/encryption"
	"skerry/server/internal/keyring"
	"skerry/server/internal/pki"
	"skerry/server/internal/servers"
	"skerry/server/internal/tokens"
)

func (o Options) ringFile() keyring.File { return keyring.File(o.DataDir.Join("server", "keys.json")) }

func (o Options) tokenFiles() tokens.Files { return tokens.Files(o.DataDir.Server()) }

func (o Options) serverKey() (keyring.ServerKey, error) {
	return keyring.EnsureServerKey(o.tls().Pair("identity").Key())
}

func (o Options) now() time.Time { return datadir.Now(o.DataDir) }

// Join gets the keys of the cluster that a new server is to be part of, and
// waits for that cluster. Any other server has nothing to do.
func Join(ctx context.Context, o Options, report func(error)) error {
	if err := o.checkDatastore(ctx); err != nil {
		return err
	}
	own, err := o.ringFile().Read()
	if errors.Is(err, supervise.ErrBadSettings) {
		return err
	}
	var offer servers.Offer
	switch {
	case o.external() && (own == nil || own.Edition == ""):
		err = datastore.Visit(ctx, o.newStore(), report, func(store *datastore.Client) (err error) {
			offer, err = servers.ReadOffer(ctx, store, o.Node.Name)
			return err
		})
	case !o.external() && o.Join.Server != "" && !o.hasData():
		for offer, err = o.fetchOffer(ctx); err != nil && !errors.Is(err, supervise.ErrBadSettings); offer, err = o.fetchOffer(ctx) {
			if report(err); !supervise.Sleep(ctx, time.Second) {
				break
			}
		}
	default:
		return nil
	}
	if err != nil || len(offer.Keys) == 0 {
		return err
	}
	key, err := o.serverKey()
	if err != nil {
		return err
	}
	var passwords []string
	for _, with := range o.joinTokens() {
		passwords = append(passwords, with.Secret)
	}
	ring, err := offer.Accept(o.Settings, key, version.Get().Kubernetes, passwords...)
	if err != nil {
		return err
	}
	log.Infof("Joining the cluster as server %s", o.Node.Name)
	return o.ringFile().Write(ring)
}

// joinTokens lists those to try. The server's own copy follows rotations, so it
// comes before an older one in the settings, which a restore may have brought back.
func (o Options) joinTokens() (all []token.Token) {
	given, _ := token.Parse(o.Join.Token)
	if own, err := o.ringFile().Read(); err == nil && (given.Secret == "" || tokens.Retired(own, given.Secret)) {
		all = append(all, token.Token{CAHash: pki.Pin(own), Secret: own.Token})
	}
	if given.Secret != "" {
		all = append(all, given)
	}
	return all
}

func (o Options) fetchOffer(ctx context.Context) (offer servers.Offer, err error) {
	err = supervise.BadSettings(health.Problemf("give it --token, from server/token in a server's data directory", "this server has no token to join with"))
	for _, with := range o.joinTokens() {
		if offer, err = servers.FetchOffer(ctx, o.Join.Server, o.Node.Name, with); !errors.Is(err, supervise.ErrBadSettings) {
			break
		}
	}
	return offer, err
}

// ring returns the server's copy of the cluster's keys. Without one it takes
// what the files hold, and the datastore later has the last word.
func (o Options) ring() (*keyring.Ring, error) {
	ring, err := o.ringFile().Read()
	if err == nil || errors.Is(err, supervise.ErrBadSettings) {
		return ring, err
	}
	// A new CA would lock out every client of a cluster that has run.
	fresh := errors.Is(err, fs.ErrNotExist) && !o.hasData()
	set, err := pki.ReadSet(o.tls())
	switch {
	case fresh && err == nil:
		err = errors.Join(set.CheckDates(time.Now()), pki.CheckApart(set.CAs), set.Complete(o.now()))
	case !fresh && (err != nil || !set.Whole()):
		err = health.Problemf("restore them from a backup, or run `skerry snapshot restore`; Skerry never replaces a CA, because every client would be locked out",
			"the cluster's keys are lost or damaged, in both %s and %s", o.ringFile(), o.tls())
	case !fresh:
		log.Warnf("%s is lost or damaged, and is made again", o.ringFile())
	}
	if err != nil {
		return nil, err
	}
	ring = &keyring.Ring{
		Token: cmp.Or(o.tokenFiles().Stored(), tokens.Password(o.Join.Token), token.NewPassword()),
		CAs:   set.CAs, ServiceKey: set.ServiceKey, GossipKey: keyring.Random(gossip.KeySize),
		Secrets: keyring.Secrets{Active: encryption.NewKey(o.encryptionProvider(), o.now()), Stage: encryption.Done},
	}
	return ring, o.ringFile().Write(ring)
}

// encryptionProvider steps aside for a user's own providers.
func (o Options) encryptionProvider() string {
	if !o.Server.EncryptSecrets || upstream.Given(o.Server.APIServerArgs, "encryption-provider-config") != "" {
		return encryption.None
	}
	return o.Server.EncryptionProvider
}
