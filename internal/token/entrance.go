package token

import "strings"

// EntranceRoute, on the control process's local socket, completes an Entrance.
const EntranceRoute = "/v1/entrance"

// InstallerPath is where a server serves install.sh, and ReleasePath the binaries.
const (
	InstallerPath = "/skerry/install.sh"
	ReleasePath   = "/skerry/release/"
)

// Entrance is how a new machine reaches the cluster.
type Entrance struct {
	// URL is this server's, unless one is asked for.
	URL string `json:"url"`
	// Pins are the keys that may answer there, as curl's --pinnedpubkey takes them.
	Pins string `json:"pins"`
}

// JoinLine is a shell command that installs and joins a machine. The token is
// in the environment, where other users cannot see it. -k leaves only the pin
// to be checked, for the machine has no CA, and may have no clock.
func (e Entrance) JoinLine(token string) string {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	return "curl -fsSk --pinnedpubkey " + quote(e.Pins) + " " + quote(e.URL+InstallerPath) +
		" | INSTALL_SKERRY_PIN=" + quote(e.Pins) + " SKERRY_URL=" + quote(e.URL) + " SKERRY_TOKEN=" + quote(token) + " sh -s - agent"
}
