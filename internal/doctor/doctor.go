// Package doctor checks whether a machine can run Skerry with given settings,
// and says how to fix what is in the way. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/version"
)

// The states of a check. Only a failed one keeps Skerry from starting.
const (
	OK      = "ok"
	Warning = "warning"
	Failed  = "failed"
)

// Check is one finding about the machine.
type Check struct {
	Name   string `json:"name"`
	State  string `json:"state"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Run makes every check. A name appears once for each thing found wrong.
func Run(ctx context.Context, s *config.Settings, role config.Role) []Check {
	root := os.DirFS("/")
	type probe struct {
		name string
		run  func() []Check
	}
	probes := []probe{
		{"root", func() []Check { return checkRoot(os.Geteuid(), host.Restricted()) }},
		{"kernel", func() []Check { return checkKernel(host.KernelIn(root), s) }},
		{"cgroups", checkCgroups},
		{"swap", func() []Check { return checkSwap(root) }},
		{"ports", func() []Check { return checkPorts(root, neededPorts(s, role)) }},
		{"networks", func() []Check { return checkNetworks(s.Cluster) }},
		{"programs", func() []Check { return checkPrograms(ctx) }},
		{"clock", func() []Check { return checkClock(time.Now(), version.BuildTime()) }},
		{"disk", func() []Check { return checkDisk(s) }},
		{"resolver", func() []Check { return checkResolver(s.Node.ResolvConf) }},
		{"firewall", func() []Check {
			needs := neededOpenings(s, role)
			if hasPeers(root, role) || usesRaft(s, role) {
				networks, _ := hostNetworks() // the networks check reports a failure
				needs = append(needs, peerOpenings(s, role, networks)...)
			}
			return checkFirewalls(ctx, root, needs)
		}},
		{"runtimes", func() []Check { return checkRuntimes(host.Runtimes(), s.Node) }},
	}
	if s.Server.DisableAgent {
		probes = slices.DeleteFunc(probes, func(p probe) bool {
			return !slices.Contains([]string{"root", "ports", "clock", "disk", "firewall"}, p.name)
		})
	}
	// Every start waits for these, and several wait for a program or the disk.
	results := make([][]Check, len(probes))
	var wg sync.WaitGroup
	for i, probe := range probes {
		wg.Go(func() { results[i] = probe.run() })
	}
	wg.Wait()

	var checks []Check
	for i, probe := range probes {
		for _, check := range results[i] {
			check.Name = probe.name
			if check.State == Failed && forgiven(s, probe.name) {
				check.State = Warning
			}
			if role == config.RoleAgent {
				check.Fix = forAgent(check.Fix)
			}
			checks = append(checks, check)
		}
	}
	return checks
}

// forgiven reports whether a failed check is about what the network hands to a
// node that has run before. That may change at any boot, and its pods must start.
func forgiven(s *config.Settings, check string) bool {
	_, err := os.Stat(s.DataDir.Containerd())
	return err == nil && (check == "networks" || check == "resolver")
}

// forAgent marks the settings in a fix that an agent takes from its server.
func forAgent(fix string) string {
	return regexp.MustCompile(`--(flannel-backend=[\w-]+|disable=\w+|cluster-cidr|service-cidr)`).ReplaceAllString(fix, "$0 on the server")
}

// Preflight makes the checks of Run before a start. The error joins every
// failed check.
func Preflight(ctx context.Context, s *config.Settings, role config.Role) (warnings []error, err error) {
	return problems(Run(ctx, s, role))
}

func problems(checks []Check) (warnings []error, err error) {
	var failures []error
	for _, check := range checks {
		problem := errors.New(check.Detail)
		if check.Fix != "" {
			problem = &health.Problem{Cause: problem, Fix: check.Fix}
		}
		switch {
		case check.State == Warning:
			warnings = append(warnings, problem)
		case check.State == Failed && check.Name == "root":
			return nil, problem // the other findings may only follow from this one
		case check.State == Failed:
			failures = append(failures, problem)
		}
	}
	return warnings, errors.Join(failures...)
}

func passed(detail string) []Check { return []Check{{State: OK, Detail: detail}} }

func warned(detail, fix string) []Check { return []Check{{State: Warning, Detail: detail, Fix: fix}} }

func failed(detail, fix string) []Check { return []Check{{State: Failed, Detail: detail, Fix: fix}} }

// orPassed returns the findings, or one passed check if there are none.
func orPassed(findings []Check, detail string) []Check {
	if len(findings) > 0 {
		return findings
	}
	return passed(detail)
}
