// Package version tells which build this is.
package version

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"
)

// Stamped by scripts/build.sh.
var (
	// stamp is the release between StampOpen and StampClose.
	stamp  string
	commit = "unknown"
	epoch  = "0"
	// releaseKey is the public key that signs releases, as base64 of its DER.
	releaseKey  string
	downloadURL string
)

// These let the release be read from a binary that this machine cannot run.
const (
	StampOpen  = "skerry-release{"
	StampClose = "}"
)

// ReleaseKey is empty in a build that is no release.
func ReleaseKey() string { return releaseKey }

// DownloadURL is the folder that has a folder for each release, if the build names one.
func DownloadURL() string { return downloadURL }

// Info describes the build.
type Info struct {
	Version    string    `json:"version"`
	Commit     string    `json:"commit"`
	BuildTime  time.Time `json:"buildTime"`
	Kubernetes string    `json:"kubernetes"`
	Containerd string    `json:"containerd"`
	Go         string    `json:"go"`
	Platform   string    `json:"platform"`
}

// Get describes the running build.
func Get() Info {
	return Info{
		Version:    cmp.Or(strings.TrimSuffix(strings.TrimPrefix(stamp, StampOpen), StampClose), "v0.0.0-dev"),
		Commit:     commit,
		BuildTime:  BuildTime(),
		Kubernetes: module("k8s.io/kubernetes"),
		Containerd: module("github.com/containerd/containerd/v2"),
		Go:         runtime.Version(),
		Platform:   runtime.GOOS + "/" + runtime.GOARCH,
	}
}

// BuildTime is a moment known to have passed, whatever the clock says.
func BuildTime() time.Time {
	seconds, _ := strconv.ParseInt(epoch, 10, 64)
	return time.Unix(seconds, 0).UTC()
}

// Now is the clock, but never earlier than BuildTime.
func Now() time.Time {
	if now := time.Now(); now.After(BuildTime()) {
		return now
	}
	return BuildTime()
}

func module(path string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == path {
				return dep.Version
			}
		}
	}
	return "unknown"
}
