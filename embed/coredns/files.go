package coredns

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/coredns/caddy/caddyfile"

	"skerry/internal/paths"
)

// filesDir is where users put zones, hosts and certificates for the plugins.
const filesDir = "/etc/coredns/"

var scheme = regexp.MustCompile(`^\w+://`)

// checkFiles refuses a Corefile that names other files of the node. Part of it
// comes from a ConfigMap, the plugins read as root, and a kubeconfig can even
// run a program. Every word is judged, since the plugins take a file's name
// in more places than their syntax suggests.
func checkFiles(corefile string) error {
	blocks, err := caddyfile.Parse("Corefile", strings.NewReader(corefile), nil)
	if err != nil {
		return err
	}
	for _, block := range blocks {
		for _, plugin := range []string{"file", "forward", "hosts", "kubernetes", "loadbalance"} {
			for _, token := range block.Tokens[plugin] {
				if namesFile(token.Text) && !mayRead(plugin, token.Text) {
					return fmt.Errorf("%s may not read %q: its files must be in %s on the node", plugin, token.Text, filesDir)
				}
			}
		}
	}
	return nil
}

func namesFile(word string) bool {
	if _, err := netip.ParsePrefix(word); err == nil {
		return false
	}
	word = scheme.ReplaceAllString(word, "")
	// Many a Corefile gives hosts the name of a file that does not exist.
	info, err := os.Stat(word)
	return strings.Contains(word, "/") || err == nil && !info.IsDir()
}

func mayRead(plugin, path string) bool {
	return strings.HasPrefix(path, filesDir) && !strings.Contains(path, "..") ||
		slices.Contains([]string{"hosts /etc/hosts", "forward /etc/resolv.conf", "kubernetes " + paths.NodeKubeconfig}, plugin+" "+path)
}
