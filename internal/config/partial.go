package config

import (
	"encoding/json"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"skerry/internal/paths"
)

// RegisterSome defines flags for a command that works on a server's files: only
// the named settings, of which a name that ends in a dash is a family.
func RegisterSome(flags *pflag.FlagSet, names ...string) *Loader {
	return register(flags, RoleServer, func(name string) bool {
		return slices.ContainsFunc(append(names, "config", "data-dir"), func(wanted string) bool {
			return name == wanted || strings.HasSuffix(wanted, "-") && strings.HasPrefix(name, wanted)
		})
	})
}

// overLastRun gives such a command the settings that Skerry last ran with on
// this boot, which may have come from flags, wherever it has none of its own.
func (l *loading) overLastRun() error {
	var last Settings
	text, _ := os.ReadFile(paths.RunSettings)
	if l.only == nil || json.Unmarshal(text, &last) != nil || len(l.chosen["data-dir"]) > 0 && last.DataDir != l.settings.DataDir {
		return nil
	}
	if last.Snapshots.Schedule == "" { // it ran as an agent
		l.settings.DataDir = last.DataDir
		return nil
	}
	for _, d := range definitions(&last) {
		if values := l.chosen[d.name]; l.only(d.name) && len(values) > 0 {
			if err := d.apply(values); err != nil {
				return err
			}
		}
	}
	if own := l.settings.Snapshots.S3; own.AccessKey != "" && last.Snapshots.S3.AccessKey == "" {
		last.Snapshots.S3.AccessKey, last.Snapshots.S3.SecretKey, last.Snapshots.S3.SessionToken = own.AccessKey, own.SecretKey, own.SessionToken
	}
	last.Join.Token = l.settings.Join.Token
	*l.settings = last
	return nil
}
