// Package version tells which build this is.
package version

import (
	"runtime"
	"runtime/debug"
	"strconv"
	"time"
)

// Stamped by scripts/build.sh.
var (
	release = "v0.0.0-dev"
	commit  = "unknown"
	epoch   = "0"
)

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
		Version:    release,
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
