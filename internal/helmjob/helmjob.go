// Package helmjob is what the Helm controller asks of its short-lived child.
package helmjob

import "time"

// Command is the subcommand that reads a Job, and writes a Result.
const Command = "helm-job"

// FetchFailed starts the error of a job that got no chart, and so changed nothing.
const FetchFailed = "cannot fetch the chart"

// Job brings one release to a state.
type Job struct {
	Kubeconfig         string
	Release, Namespace string
	Timeout            time.Duration
	// Uninstall makes the rest irrelevant.
	Uninstall bool

	// Archive is the chart itself. Without it, Chart is a name in Repo, or a URL.
	Archive              []byte
	Chart, Repo, Version string
	Access               Access

	// Values are YAML texts, and Set paths and values; later ones win.
	Values []string
	Set    map[string]any

	CreateNamespace, TakeOwnership bool
	// Reinstall lets a release that never got installed be removed and tried again.
	Reinstall bool
}

// Access is how to fetch a chart.
type Access struct {
	Username, Password string
	CA, DockerConfig   []byte

	PassCredentials, PlainHTTP, SkipVerify bool
}

// Result describes the release that is now deployed.
type Result struct {
	Revision     int
	ChartVersion string
}
