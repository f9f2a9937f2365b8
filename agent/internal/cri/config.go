package cri

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"text/template"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/textfile"
)

// Config is what containerd's config file is made from.
type Config struct {
	Root, State, Socket string
	Shim                string // a program
	Runtimes            []host.Runtime
	DefaultRuntime      string
	SystemdCgroup       bool
	Restricted          bool
	Snapshotter         string
	PauseImage          string
	NonrootDevices      bool
	CNIBinDirs          []string
	CNIConfigDir        string
}

const baseTemplate = `# Skerry writes this file at each start. To change it, put a Go template in
# config-v3.toml.tmpl beside it, and start that with {{"{{"}} template "base" . {{"}}"}}.
version = 4
root = {{toml .Root}}
state = {{toml .State}}
required_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.server.v1.grpc", "io.containerd.server.v1.ttrpc"]

[plugins.'io.containerd.server.v1.grpc']
address = {{toml .Socket}}

[plugins.'io.containerd.server.v1.ttrpc']
address = {{toml (print .Socket ".ttrpc")}}

[plugins.'io.containerd.shim.v1.manager']
socket_dir = {{toml (print .State "/s")}}

# Without this, a power cut soon after an unpack leaves empty files in a layer.
[plugins.'io.containerd.service.v1.diff-service']
sync_fs = true

[plugins.'io.containerd.cri.v1.images']
snapshotter = {{toml .Snapshotter}}
image_pull_with_sync_fs = true
use_local_image_pull = true

[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = {{toml .PauseImage}}

[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = {{.Restricted}}
device_ownership_from_security_context = {{.NonrootDevices}}
# This only yields the rate of CPU use. Each second, 50 idle pods would cost a fifth of a core.
stats_collect_period = "15s"

[plugins.'io.containerd.cri.v1.runtime'.cni]
bin_dirs = {{toml .CNIBinDirs}}
conf_dir = {{toml .CNIConfigDir}}
use_internal_loopback = true

[plugins.'io.containerd.cri.v1.runtime'.containerd]
default_runtime_name = {{toml .DefaultRuntime}}
{{range .Runtimes}}
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.{{toml .Name}}]
runtime_type = "io.containerd.runc.v2"
runtime_path = {{toml $.Shim}}
pod_annotations = ["` + shimGroupAnnotation + `"]

[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.{{toml .Name}}.options]
BinaryName = {{toml .Path}}
Root = {{toml (print $.State "/" .Name)}}
SystemdCgroup = {{$.SystemdCgroup}}
{{end}}`

const maxTemplateBytes = 1 << 20

// Write stores the config at path, through the user's template if one is beside it.
func (c Config) Write(path string) error {
	root := template.New("user").Funcs(template.FuncMap{"toml": quote})
	template.Must(root.New("base").Parse(baseTemplate))

	source, origin := []byte(`{{template "base" .}}`), "the base template"
	for _, name := range []string{"config-v3.toml.tmpl", "config.toml.tmpl"} {
		file := filepath.Join(filepath.Dir(path), name)
		text, err := textfile.Read(file, maxTemplateBytes)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		source, origin = text, file
		break
	}
	var text strings.Builder
	_, err := root.Parse(string(source))
	if err == nil {
		err = root.Execute(&text, c)
	}
	if err != nil {
		return health.Problemf("correct or remove the template", "%s: %w", origin, err)
	}
	return atomicfile.Write(path, []byte(text.String()), 0o600)
}

// quote writes a string or a list of them as TOML, which spells both as JSON does.
func quote(value any) (string, error) {
	text, err := json.Marshal(value)
	return string(text), err
}
