// Package scripts holds the scripts that the binary carries.
package scripts

import _ "embed" // for the directive

// Install is the installer, with no release filled in.
//
//go:embed install.sh
var Install string
