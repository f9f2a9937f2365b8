// Package admin is what an administrator's commands ask of a running server,
// on the local socket of its control process.
package admin

// The routes.
const (
	// EncryptionRoute answers with Encryption. A POST begins a rotation first.
	EncryptionRoute = "/v1/secrets-encryption"
	// RotateCARoute takes a CARotation.
	RotateCARoute = "/v1/certificates/rotate-ca"
	// DatastoreRoute describes the datastore.
	DatastoreRoute = "/v1/datastore"
)

// RotationDone is the stage when no rotation is under way.
const RotationDone = "done"

// Encryption says how Secrets are encrypted.
type Encryption struct {
	Enabled   bool               `json:"enabled"`
	Provider  string             `json:"provider,omitempty"`
	ActiveKey string             `json:"activeKey,omitempty"`
	Stage     string             `json:"stage"`
	Servers   []EncryptionServer `json:"servers"`
}

// EncryptionServer says whether a server has the current keys.
type EncryptionServer struct {
	Name    string `json:"name"`
	Current bool   `json:"current"`
}

// CARotation replaces the cluster's CAs.
type CARotation struct {
	// Path is a folder of new CAs. Without one, all are made anew.
	Path string `json:"path,omitempty"`
	// Finish ends the trust in the replaced ones, and changes nothing else.
	Finish bool `json:"finish,omitempty"`
	// Force goes on although servers are down, or clients would be locked out.
	Force bool `json:"force,omitempty"`
}
