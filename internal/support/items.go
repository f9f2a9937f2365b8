package support

import (
	"cmp"
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"strings"

	"skerry/airgap/registries"
	"skerry/internal/config"
	"skerry/internal/paths"
	"skerry/internal/service"
	"skerry/internal/token"
)

// Items lists what a report holds: only what is named here, and so no key,
// kubeconfig, config file, Secret, pod spec or pod's log.
func Items(s *config.Settings, installed service.Service) []Item {
	skerry := func(name string, args ...string) Item { return Command(name, "/proc/self/exe", args...) }
	kubectl := func(name, resources string) Item {
		return skerry(name, "kubectl", "get", resources, "--all-namespaces", "--output=wide", "--request-timeout=10s")
	}
	items := []Item{
		skerry("version.txt", "version"),
		skerry("status.txt", "status"),
		skerry("upgrade.txt", "upgrade", "--status"),
		skerry("certificates.txt", "certificate", "check", "--data-dir", string(s.DataDir)),
		skerry("containers.txt", "crictl", "--timeout=10s", "ps", "--all"),
		skerry("images.txt", "crictl", "--timeout=10s", "images"),
		Text("settings.json", describe(*s)),
		kubectl("cluster/nodes.txt", "nodes"), kubectl("cluster/pods.txt", "pods"), kubectl("cluster/events.txt", "events"),
		Command("logs/journal.txt", "journalctl", "--unit=skerry*", "--lines=20000", "--no-pager", "--output=short-iso"),
		Command("logs/kernel.txt", "dmesg"),
		Command("host/date.txt", "date"), Command("host/uname.txt", "uname", "-a"), Command("host/disks.txt", "df", "-k"),
		Command("host/addresses.txt", "ip", "address"), Command("host/routes.txt", "ip", "route"),
		Command("host/nftables.txt", "nft", "list", "ruleset"), Command("host/iptables.txt", "iptables-save"),
		File("host/os-release", "/etc/os-release"), File("host/resolv.conf", "/etc/resolv.conf"),
	}
	for _, name := range []string{"cmdline", "cpuinfo", "meminfo", "loadavg", "uptime", "mounts"} {
		items = append(items, File("host/"+name, "/proc/"+name))
	}
	if s.LogFile != "" {
		items = append(items, File("logs/skerry.log", s.LogFile))
	}
	if installed.Init == service.OpenRC {
		items = append(items, File("logs/service.log", installed.LogFile()))
	}
	return items
}

// describe leaves out the values that go to upstream's components, of which Skerry cannot tell which are secret.
func describe(s config.Settings) string {
	for _, args := range []*[]string{
		&s.Node.KubeletArgs, &s.Node.KubeProxyArgs, &s.Server.APIServerArgs, &s.Server.ControllerManagerArgs, &s.Server.SchedulerArgs, &s.Datastore.EtcdArgs,
	} {
		*args = slices.Clone(*args)
		for i, arg := range *args {
			(*args)[i], _, _ = strings.Cut(arg, "=")
		}
	}
	for _, secret := range secretFields(&s) {
		if *secret != "" {
			*secret = removed
		}
	}
	text, _ := json.MarshalIndent(s, "", "  ") // it travels as JSON anyway
	return string(text) + "\n"
}

func secretFields(s *config.Settings) []*string {
	s3 := &s.Snapshots.S3
	return []*string{&s.Join.Token, &s.Server.AgentToken, &s.Datastore.Endpoint, &s3.AccessKey, &s3.SecretKey, &s3.SessionToken, &s3.Proxy}
}

// Secrets returns those of this machine that could turn up in a log.
func Secrets(s *config.Settings) (secrets []string) {
	for _, field := range secretFields(s) {
		secrets = append(secrets, *field)
	}
	for _, name := range []string{"token", "agent-token"} {
		text, _ := os.ReadFile(s.DataDir.Join("server", name)) // an agent has none
		secrets = append(secrets, strings.TrimSpace(string(text)))
	}
	for _, whole := range secrets {
		if parsed, err := token.Parse(whole); err == nil {
			secrets = append(secrets, parsed.Secret)
		}
		if address, err := url.Parse(whole); err == nil {
			password, _ := address.User.Password()
			secrets = append(secrets, password)
		}
		// MySQL's user:password@tcp(host:port) is no URL, and escapes nothing.
		if _, rest, ok := strings.Cut(whole[:max(0, strings.LastIndex(whole, "@"))], "://"); ok {
			_, password, _ := strings.Cut(rest, ":")
			secrets = append(secrets, password)
		}
	}
	// A file that does not load has given no registry a login.
	if mirrors, _, err := registries.Load(cmp.Or(s.Node.Registries, paths.RegistriesFile), false); err == nil {
		for _, login := range mirrors.Logins() {
			secrets = append(secrets, login.Secret, login.Username+":"+login.Secret)
		}
	}
	return secrets
}
