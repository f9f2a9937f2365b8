// Package servers keeps the list of a cluster's servers, and handles their
// coming and going. It is in the datastore but outside the API, because a
// server must be on it before its API server may start.
package servers

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"skerry/datastore"
	"skerry/internal/health"
)

// Prefix is where the datastore has the records.
const Prefix = "/skerry/servers/"

const recordVersion = 1

// Server is one server's record.
type Server struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	// Key is the public half of its keyring.ServerKey.
	Key []byte `json:"key"`
	// Addresses are the host:port of its API.
	Addresses  []string `json:"addresses"`
	Kubernetes string   `json:"kubernetes"`
	Settings   Settings `json:"settings"`
	// Provider is how its settings would have Secrets encrypted.
	Provider string `json:"provider"`
	// Edition is that of the ring that it uses.
	Edition string `json:"edition"`
	// NodeUID is set once it has a Node. Deleting that Node removes the server.
	NodeUID string `json:"nodeUID,omitempty"`

	revision int64
}

func (s Server) entry() datastore.Entry {
	s.Version = recordVersion
	text, _ := json.Marshal(s) // it has only texts and bytes
	return datastore.Entry{Key: Prefix + s.Name, Value: text, Revision: s.revision}
}

// List reads every record.
func List(ctx context.Context, store *datastore.Client) (all []Server, err error) {
	entries, err := store.List(ctx, Prefix)
	for _, entry := range entries {
		s := Server{revision: entry.Revision}
		if err := json.Unmarshal(entry.Value, &s); err != nil || s.Version > recordVersion {
			return nil, health.Problemf("run the same release on all servers", "the record %s is of a newer format, or damaged", entry.Key)
		}
		all = append(all, s)
	}
	return all, err
}

// Registry is the list as one running server sees it.
type Registry struct {
	Store *datastore.Client
	// Self is this server's record, less its Edition and NodeUID.
	Self Server
	// Alone is set on SQLite, where any other record is from before a change of name.
	Alone bool

	known     atomic.Pointer[[]Server]
	announced bool
}

// Others returns the other servers, as last read.
func (r *Registry) Others() []Server {
	return slices.DeleteFunc(r.Known(), func(s Server) bool { return s.Name == r.Self.Name })
}

// Known returns all servers, as last read.
func (r *Registry) Known() []Server {
	if known := r.known.Load(); known != nil {
		return slices.Clone(*known)
	}
	return nil
}

// Has reports whether a name is a server's.
func (r *Registry) Has(name string) bool {
	return name == r.Self.Name || slices.ContainsFunc(r.Known(), func(s Server) bool { return s.Name == name })
}

// Announce reads the list, and makes this server's record right. One call at a time.
func (r *Registry) Announce(ctx context.Context, edition string) error {
	all, err := List(ctx, r.Store)
	if err != nil {
		return err
	}
	r.known.Store(&all)
	self := r.Self
	self.Version, self.Edition = recordVersion, edition
	current := false
	for _, s := range all {
		switch same := bytes.Equal(s.Key, self.Key); {
		case s.Name == self.Name && !same && r.announced:
			return health.Problemf("give each its own --node-name", "another server has the name %s too", s.Name)
		case s.Name == self.Name:
			self.NodeUID, self.revision = s.NodeUID, s.revision
			current = reflect.DeepEqual(s, self)
		case same || r.Alone:
			if err := r.Store.Delete(ctx, s.entry()); err != nil {
				return err
			}
		}
	}
	if !current {
		err = r.Store.Put(ctx, self.entry())
	}
	r.announced = r.announced || err == nil
	return err
}

// Keys returns every server's public key.
func (r *Registry) Keys(ctx context.Context) (keys [][]byte, err error) {
	all, err := List(ctx, r.Store)
	for _, s := range all {
		if s.Name != r.Self.Name {
			keys = append(keys, s.Key)
		}
	}
	return keys, err
}

// Behind names the servers that do not use an edition of the ring yet.
func Behind(all []Server, edition string) (names []string) {
	for _, s := range all {
		if s.Edition != edition {
			names = append(names, s.Name)
		}
	}
	return names
}

// Awaited describes servers that hold something up.
func Awaited(names []string) error {
	return health.Problemf("start it, or if it is gone for good, delete its Node", "waiting for server %s", strings.Join(names, " and "))
}

// Disagreement describes the first server whose shared settings are not this one's.
func (r *Registry) Disagreement() error {
	for _, s := range r.Others() {
		if err := r.Self.Settings.mustMatch(s); err != nil {
			return fmt.Errorf("servers disagree: %w", err)
		}
	}
	return nil
}
