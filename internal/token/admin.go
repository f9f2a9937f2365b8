package token

import "time"

// The routes of the control process's local socket that manage tokens.
const (
	// BootstrapRoute lists on GET, and takes a Bootstrap on POST and DELETE.
	BootstrapRoute = "/v1/tokens"
	// RotateRoute takes a Rotation and answers with the new one.
	RotateRoute = "/v1/tokens/rotate"
)

// Bootstrap describes an expiring token.
type Bootstrap struct {
	ID string `json:"id"`
	// Token is set only as it is created.
	Token       string     `json:"token,omitempty"`
	Description string     `json:"description,omitempty"`
	Expires     *time.Time `json:"expires,omitempty"`
	Usages      []string   `json:"usages"`
	Groups      []string   `json:"groups,omitempty"`
	// Join is the command that installs and joins a machine, if that was asked for.
	Join string `json:"join,omitempty"`
}

// Rotation changes the server token.
type Rotation struct {
	// Old, if set, must be the current token.
	Old string `json:"old,omitempty"`
	// New is random if left empty.
	New string `json:"new,omitempty"`
}
