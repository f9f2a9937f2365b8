package doctor

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"skerry/internal/clock"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/host"
)

func checkRoot(uid int, restricted bool) []Check {
	switch {
	case uid != 0:
		return failed("Skerry needs root, and this is not root", "run it with sudo")
	case restricted:
		return passed("root, with limited privileges: OOM scores are left alone")
	default:
		return passed("root")
	}
}

func checkCgroups() []Check {
	cgroups, err := host.DetectCgroups()
	if err != nil {
		return failed(health.Explain(err))
	}
	return passed(fmt.Sprintf("v%d with the %s driver", cgroups.Version, cgroups.Driver))
}

func checkSwap(root fs.FS) []Check {
	// A heading, then a line for each area. The file is absent if the kernel cannot swap.
	if areas, err := fs.ReadFile(root, "proc/swaps"); err == nil && strings.Contains(strings.TrimSpace(string(areas)), "\n") {
		return passed("on; it can stay on")
	}
	return passed("off")
}

func checkPrograms(ctx context.Context) []Check {
	var findings []Check
	if err := host.RequireProgram("mount", "mount (or util-linux)"); err != nil {
		findings = failed(health.Explain(err))
	}
	filter, err := host.PacketFilter(ctx)
	if err != nil {
		findings = append(findings, failed(health.Explain(err))...)
	}
	return orPassed(findings, "mount and "+filter)
}

func checkClock(now, built time.Time) []Check {
	if err := (clock.Evidence{Now: now, Built: built}).Check(); err != nil {
		return warned(health.Explain(err))
	}
	return passed(now.UTC().Format("2006-01-02 15:04 UTC"))
}

func checkResolver(path string) []Check {
	resolver, err := host.DetectResolver(path)
	switch {
	case err != nil:
		return failed(health.Explain(err))
	case len(resolver.Servers) == 0:
		return passed("no name servers: only names in the cluster resolve")
	default:
		return passed("names outside the cluster go to " + join(resolver.Servers))
	}
}

func checkRuntimes(found []host.Runtime, node config.Node) []Check {
	if node.RuntimeEndpoint != "" {
		return passed("left to the container runtime at " + node.RuntimeEndpoint)
	}
	names, details := []string{"runc"}, []string{"runc (built in)"}
	for _, runtime := range found {
		names = append(names, runtime.Name)
		details = append(details, fmt.Sprintf("%s (%s)", runtime.Name, runtime.Path))
	}
	if node.DefaultRuntime != "" && !slices.Contains(names, node.DefaultRuntime) {
		return failed(fmt.Sprintf("the default runtime %q is not installed", node.DefaultRuntime),
			"install it, or set --default-runtime to one of: "+join(names))
	}
	return passed(join(details))
}

// join lists values with commas between them.
func join[T any](values []T) string {
	words := make([]string, len(values))
	for i, value := range values {
		words[i] = fmt.Sprint(value)
	}
	return strings.Join(words, ", ")
}
