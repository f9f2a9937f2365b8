package config

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/paths"
)

type (
	files map[string]string
	env   map[string]string
)

// input is what a user gives a command.
type input struct {
	role  Role
	host  string
	args  string
	argv  []string // arguments that hold spaces
	yaml  string   // config.yaml
	files files
	env   env
}

// load runs in a fresh folder, so messages hold short relative paths.
func (in input) load(t *testing.T) (*Settings, []string, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if in.yaml != "" {
		must(t, os.WriteFile("config.yaml", []byte(in.yaml), 0o600))
	}
	for name, text := range in.files {
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	flags := pflag.NewFlagSet("skerry", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	l := Register(flags, in.role)
	l.defaultFile = "config.yaml"
	l.hostname = func() (string, error) { return "Edge-1" + in.host, nil }
	l.machine = func() host.Machine { return host.Machine{ID: "here"} }
	if err := flags.Parse(append(strings.Fields(in.args), in.argv...)); err != nil {
		return nil, nil, l.FlagError(err)
	}
	return l.Load(func(name string) string { return in.env[name] })
}

func (in input) clean(t *testing.T) *Settings {
	t.Helper()
	s, warnings, err := in.load(t)
	if err != nil || len(warnings) > 0 {
		t.Fatalf("%+v: error %v, warnings %q", in, err, warnings)
	}
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestDefaults(t *testing.T) {
	equal(t, input{}.clean(t), &Settings{
		DataDir: paths.DefaultData,
		Node:    Node{Name: "edge-1", BindAddress: netip.IPv4Unspecified(), Registries: paths.RegistriesFile, Snapshotter: "overlayfs"},
		Cluster: Cluster{
			PodCIDRs:     []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")},
			ServiceCIDRs: []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16")},
			DNS:          netip.MustParseAddr("10.43.0.10"), Domain: "cluster.local", FlannelBackend: "vxlan",
		},
		Server: Server{
			Port: 6443, NodePortRange: "30000-32767", Kubeconfig: paths.Kubeconfig, KubeconfigMode: 0o600, EgressMode: "agent",
			LocalStoragePath: "/var/lib/skerry/storage", EncryptSecrets: true, EncryptionProvider: "aescbc",
		},
		Snapshots: Snapshots{
			Schedule: "0 */12 * * *", Name: "etcd-snapshot", Dir: "/var/lib/skerry/server/db/snapshots", Retention: 5, Compress: true,
			S3: S3{Endpoint: "s3.amazonaws.com", Region: "us-east-1", Lookup: "auto", Timeout: 5 * time.Minute},
		},
	})
}

func TestPrecedence(t *testing.T) {
	in := input{
		args:  "--node-name first --node-name flag",
		yaml:  "node-name: main",
		files: files{"config.yaml.d/1.yaml": "node-name: early", "config.yaml.d/2.yml": "node-name: late"},
		env:   env{"SKERRY_NODE_NAME": "skerry", "K3S_NODE_NAME": "k3s"},
	}
	for _, step := range []struct {
		want string
		drop func()
	}{
		{"flag", func() { in.args = "" }},
		{"late", func() { delete(in.files, "config.yaml.d/2.yml") }},
		{"early", func() { in.files = nil }},
		{"main", func() { in.yaml = "node-name:" }},
		{"skerry", func() { in.env["SKERRY_NODE_NAME"] = "" }},
		{"k3s", func() { in.env = nil }},
		{"edge-1", func() {}},
	} {
		equal(t, in.clean(t).Node.Name, step.want)
		step.drop()
	}
}

func TestValues(t *testing.T) {
	mode := func(s *Settings) any { return s.Server.KubeconfigMode }
	sans := func(s *Settings) any { return s.Server.TLSSANs }
	args := func(s *Settings) any { return s.Node.KubeletArgs }
	debug := func(s *Settings) any { return s.Debug }
	name := func(s *Settings) any { return s.Node.Name }
	ranges := func(s *Settings) any { return fmt.Sprint(s.Cluster.PodCIDRs, s.Cluster.ServiceCIDRs, s.Cluster.DNS) }
	for _, c := range []struct {
		in   input
		get  func(*Settings) any
		want any
	}{
		{input{yaml: "write-kubeconfig-mode: 0640"}, mode, fs.FileMode(0o640)},
		{input{yaml: "write-kubeconfig-mode: 640"}, mode, fs.FileMode(0o640)},
		{input{yaml: `write-kubeconfig-mode: "0640"`}, mode, fs.FileMode(0o640)},
		{input{env: env{"K3S_KUBECONFIG_MODE": "644"}}, mode, fs.FileMode(0o644)},
		{input{env: env{"SKERRY_KUBECONFIG_MODE": "0o644"}}, mode, fs.FileMode(0o644)},
		{input{yaml: "tls-san: a,b"}, sans, []string{"a", "b"}},
		{input{yaml: "tls-san: [A., '*.b, a', '[FD00::1]', ~]"}, sans, []string{"a", "*.b", "fd00::1"}},
		{input{yaml: "tls-san: a\ntls-san+: b\n---\n---\ntls-san+: [c]"}, sans, []string{"a", "b", "c"}},
		{input{yaml: "tls-san: a", files: files{"config.yaml.d/a.yaml": "tls-san+: b", "config.yaml.d/.a.yaml": "[", "config.yaml.d/a.yaml~": "["}}, sans, []string{"a", "b"}},
		{input{yaml: "tls-san: a", files: files{"config.yaml.d/a.yaml": "tls-san: b"}}, sans, []string{"b"}},
		{input{yaml: "tls-san: []", env: env{"SKERRY_TLS_SAN": "a"}}, sans, []string(nil)},
		{input{yaml: "node-ip: &ip 192.0.2.1\ntls-san: [*ip]"}, sans, []string{"192.0.2.1"}},
		{input{args: "--kubelet-arg=--a=1,b=2 --kubelet-arg c"}, args, []string{"a=1,b=2", "c=true"}},
		{input{args: "--kubelet-arg=a+=1"}, args, []string{"a+=1"}},
		{input{yaml: "kubelet-arg: a=x y,z"}, args, []string{"a=x y,z"}},
		{input{env: env{"SKERRY_KUBELET_ARG": "a=1,2 --b="}}, args, []string{"a=1,2", "b="}},
		{input{yaml: "debug: Yes"}, debug, true},
		{input{yaml: "debug: true", args: "--debug=false"}, debug, false},
		{input{args: "-v 2"}, debug, true},
		{input{yaml: "docker: false\nselinux: no\nserver: ''"}, debug, false},
		{input{yaml: "node-name: 1.10"}, name, "1.10"},
		{input{yaml: "node-name: a\nnode-name: a"}, name, "a"},
		{input{yaml: "\ufeff# site\r\nnode-name:\u00a0a \r\n\x1a"}, name, "a"},
		{input{args: "-c other", files: files{"other.d/a.yaml": "node-name: a"}}, name, "a"},
		{input{args: "--service-cidr 172.20.1.1/20"}, ranges, "[10.42.0.0/16] [172.20.0.0/20] 172.20.0.10"},
		{input{args: "--cluster-cidr fd42::/56,10.42.0.0/16 --service-cidr fd43::/112,10.43.0.0/16 --cluster-dns fd43::a,10.43.0.53"},
			ranges, "[10.42.0.0/16 fd42::/56] [10.43.0.0/16 fd43::/112] 10.43.0.53"},
		{input{args: "--disable traefik,CoreDNS"}, func(s *Settings) any { return [2]bool{s.Cluster.Enabled("coredns"), s.Cluster.Enabled("runtimes")} }, [2]bool{false, true}},
		{input{args: "--etcd-s3-access-key a", env: env{"AWS_ACCESS_KEY_ID": "b", "AWS_SECRET_ACCESS_KEY": "c"}},
			func(s *Settings) any { return s.Snapshots.S3.AccessKey + s.Snapshots.S3.SecretKey }, "ac"},
		{input{yaml: "datastore-endpoint: https://a:2379, https://b:2379"}, func(s *Settings) any { return s.Datastore.Endpoint }, "https://a:2379,https://b:2379"},
		{input{args: "-d /data"}, func(s *Settings) any { return s.Snapshots.Dir }, "/data/server/db/snapshots"},
		{input{args: "-d data"}, func(s *Settings) any { return filepath.IsAbs(string(s.DataDir)) }, true},
		{input{args: "--container-runtime-endpoint /run/a.sock"}, func(s *Settings) any { return s.Node.RuntimeEndpoint }, "unix:///run/a.sock"},
		{input{args: "--node-label topology.kubernetes.io/zone=a,b="}, func(s *Settings) any { return s.Node.Labels }, []string{"topology.kubernetes.io/zone=a", "b="}},
	} {
		if got := c.get(c.in.clean(t)); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v: got %v, want %v", c.in, got, c.want)
		}
	}
}

func TestErrorsNameOriginCauseAndFix(t *testing.T) {
	for want, in := range map[string]input{
		`config.yaml:2: https-listen-port "70000": not a port`:  {yaml: "debug: true\nhttps-listen-port: 70000"},
		`config.yaml.d/a.yml:3: tls-san "https://b"`:            {files: files{"config.yaml.d/a.yml": "tls-san:\n- a\n- https://b"}},
		`K3S_DEBUG: debug "maybe"`:                              {env: env{"K3S_DEBUG": "maybe"}},
		`config.yaml:3: tls-san is already set on line 1`:       {yaml: "tls-san: a\n---\ntls-san: b"},
		`config.yaml:1: not a map`:                              {yaml: "--debug"},
		`config.yaml:1: debug takes one value, so`:              {yaml: "debug+: true"},
		`config.yaml:1: node-name takes one value, not`:         {yaml: "node-name: [a, b]"},
		`config.yaml:2: node-label holds a map`:                 {yaml: "node-label:\n  a: b"},
		`config.yaml:1: << is not`:                              {yaml: "<<: {debug: true}"},
		`takes for a tag`:                                       {yaml: "node-name: !a"},
		`control character`:                                     {yaml: `log: "a\nb"`},
		`more than 10000`:                                       {yaml: "tls-san: " + strings.Repeat("a,", maxValues+1)},
		`only a shell`:                                          {yaml: "data-dir: ~/data"},
		`a quotation mark`:                                      {yaml: "data-dir: “/data”"},
		`a flag stands where`:                                   {args: "--data-dir --debug"},
		`root folder`:                                           {args: "-d /"},
		`--config: gone does not exist`:                         {args: "-c gone"},
		`K3S_CONFIG_FILE: gone does not exist`:                  {env: env{"K3S_CONFIG_FILE": "gone"}},
		`the host's name "Edge-1_b"`:                            {host: "_b"},
		`not a valid node name`:                                 {args: "--node-name " + strings.Repeat("a", 64)},
		`give itself this label`:                                {args: "--node-label node-role.kubernetes.io/worker=true"},
		`not a label`:                                           {args: "--node-label a"},
		`the value is not valid`:                                {args: "--node-label a=b/c"},
		`the key is not valid`:                                  {args: "--node-taint =b:NoExecute"},
		`did you mean NoSchedule?`:                              {args: "--node-taint a=b:noschedule"},
		`same key and effect`:                                   {args: "--node-taint a=b:NoExecute,a=c:NoExecute"},
		`not a file mode`:                                       {args: "--write-kubeconfig-mode 680"},
		`not a port range`:                                      {args: "--service-node-port-range 2-1"},
		`another Kubernetes component`:                          {args: "--https-listen-port 10250"},
		`not a DNS name`:                                        {args: "--cluster-domain a..b"},
		`not an image name`:                                     {args: "--pause-image a:b:c"},
		`not a Unix socket`:                                     {args: "--container-runtime-endpoint tcp://a"},
		`did you mean host-gw?`:                                 {args: "--flannel-backend hostgw"},
		`set image-credential-provider-bin-dir too`:             {args: "--image-credential-provider-config /a"},
		`10.0.0.0/8 overlaps the default service-cidr`:          {args: "--cluster-cidr 10.0.0.0/8"},
		`fd42::/56 overlaps --service-cidr fd42::/112`:          {args: "--cluster-cidr 10.42.0.0/16,fd42::/56 --service-cidr 10.43.0.0/16,fd42::/112"},
		`differ in their IP families`:                           {args: "--cluster-cidr 10.42.0.0/16,fd42::/56"},
		`only IPv6`:                                             {args: "--cluster-cidr fd42::/56"},
		`two values of one IP family`:                           {args: "--node-ip 192.0.2.1,192.0.2.2"},
		`each node takes a /24`:                                 {args: "--cluster-cidr 10.42.0.0/25"},
		`node subnets of /64`:                                   {args: "--cluster-cidr fd42::/80"},
		`too large for the API server`:                          {args: "--service-cidr fd43::/56"},
		`fewer than 16`:                                         {args: "--service-cidr 10.43.0.0/29"},
		`reserved range 127.0.0.0/8`:                            {args: "--service-cidr 127.1.0.0/16"},
		`10.44.0.10 is outside`:                                 {args: "--cluster-dns 10.44.0.10"},
		`10.43.0.1 is reserved`:                                 {args: "--cluster-dns 10.43.0.1"},
		`a second IPv4`:                                         {args: "--cluster-dns 10.43.0.10,10.43.0.11"},
		`--node-ip 10.42.3.1 is inside the default cluster-cid`: {args: "-i 10.42.3.1"},
		`--node-ip 10.43.3.1 is inside the default service-cid`: {args: "-i 10.43.3.1"},
		`"127.0.0.1": pods cannot reach`:                        {args: "-i 127.0.0.1"},
		`"169.254.1.1": pods cannot reach`:                      {args: "-i 169.254.1.1"},
		`--docker is not supported`:                             {args: "--docker"},
		`not a datastore that`:                                  {args: "--datastore-endpoint redis://a"},
		`not of the form tcp(`:                                  {args: "--datastore-endpoint mysql://a:b@c:3306/d"},
		`not a list of etcd's URLs`:                             {args: "--datastore-endpoint https://a:2379,http://b:2379"},
		`choose different datastores`:                           {args: "--datastore-endpoint https://a:2379 --cluster-init"},
		`restore-path does not work alone`:                      {args: "--cluster-reset-restore-path a"},
		`work only together`:                                    {args: "--datastore-certfile /a"},
		`its TLS files would go unused`:                         {args: "--datastore-endpoint http://a:2379 --datastore-cafile /a"},
		`--etcd-s3 has no bucket`:                               {args: "--etcd-s3"},
		`"0 0 30 2 *": not a schedule`:                          {yaml: "etcd-snapshot-schedule-cron: 0 0 30 2 *"},
		`"TZ=UTC": not a schedule`:                              {yaml: "etcd-snapshot-schedule-cron: TZ=UTC"},
		`not a name for snapshots`:                              {args: "--etcd-snapshot-name ../a"},
		`not a count`:                                           {yaml: "etcd-snapshot-retention: -1"},
		`"300": not a time`:                                     {args: "--etcd-s3-timeout 300"},
		`did you mean --node-name?`:                             {args: "--node-naem a"},
		`not an agent's setting`:                                {args: "--tls-san a", role: RoleAgent},
		`write --debug`:                                         {args: "-debug"},
		`write --node-name`:                                     {args: "-node-name=a"},
	} {
		_, _, err := in.load(t)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		} else if _, fix := health.Explain(err); fix == "" {
			t.Errorf("%v: no fix", err)
		}
	}
}

func TestWarnings(t *testing.T) {
	for want, in := range map[string]input{
		`config.yaml:2: unknown key "node_name" is ignored (did you mean node-name?)`: {yaml: "\nnode_name: a"},

		`has no effect without etcd-s3`: {args: "--etcd-s3-bucket a"},
		`only a server takes it`:        {yaml: "tls-san: a", role: RoleAgent},
		`--disable-cloud-controller is`: {args: "--disable-cloud-controller"},
		`--token-file`:                  {args: "--token-file gone", role: RoleAgent},
		`did you mean traefik?`:         {args: "--disable treafik"},
		`the --tls-san flag replaces`:   {args: "--tls-san b", yaml: "tls-san: a"},
		`config.yml is not read`:        {files: files{"config.yml": "debug: true"}},
		`a file cannot name another`:    {yaml: "config: a"},
		`gone, which does not exist`:    {args: "--private-registry gone"},
		`--config is ignored, because `: {args: "-c gone", env: env{"SKERRY_CONFIG_FILE": os.DevNull}},
	} {
		_, warnings, err := in.load(t)
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("got %q and %v, want %q", warnings, err, want)
		}
	}
}

func TestSecretsStayOutOfMessages(t *testing.T) {
	for _, in := range []input{
		{args: "--token K10ab::server:hunter2"},
		{args: "--agent-token K11ab::hunter2"},
		{args: "--token hunter2 --token-file token", files: files{"token": "hunter22"}},
		{args: "--token-file token", files: files{"token": "hunter2\nhunter2"}},
		{args: "--server https://a:hunter2@b", role: RoleAgent},
		{args: "--tokn=hunter2"},
		{args: "-agent-token=hunter2"},
		{args: "-token=hunter2"},
		{args: "--datastore-endpoint postgres://a:hunter2%@b"},
		{args: "--datastore-endpoint mysql://a:hunter2@b"},
		{args: "--datastore-endpoint https://a:hunter2@b:2379"},
		{args: "--etcd-s3-secret-key 'hunter2'"},
		{args: "--etcd-s3-proxy a:hunter2@b"},
		{yaml: "token:hunter2"},
		{yaml: "token=hunter2: a"},
		{yaml: "token: *hunter2"},
		{yaml: "token: !hunter2"},
		{yaml: "token: hunter2\ntoken: hunter22"},
		{yaml: "kube-apiserver-arg: password hunter2"},
	} {
		_, warnings, err := in.load(t)
		if said := fmt.Sprint(warnings, err); strings.Contains(said, "hunter2") || err == nil && warnings == nil {
			t.Errorf("%+v: %s", in, said)
		}
	}
}

// Each setting must change the result, and in the same way from every source.
func TestEverySettingWorksFromEverySource(t *testing.T) {
	tokenFile := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(tokenFile, []byte("filed"), 0o600))
	samples := map[string]string{
		"time": "7d",
		"bool": "true", "path": os.DevNull, "level": "3", "name": "native", "key=value": "a=b", "key=value:effect": "a:NoExecute",
		"ip": "192.0.2.1", "flag=value": "a=b,c", "socket": "/a", "image": "a/b:1", "port": "443", "range": "1-2", "mode": "644",
		"group": "adm", "cidr": "172.20.0.0/16", "domain": "a.b", "add-on": "coredns",
		"cluster-dns": "10.43.0.53", "flannel-backend": "none", "egress-selector-mode": "disabled",
		"url": "https://a:6443", "token": "secret", "token-file": tokenFile, "agent-token-file": tokenFile,
		"file": "a", "cron": "0 3 * * *", "count": "2", "host": "a:9000", "key": "secret", "type": "path", "etcd-s3-timeout": "1m",
		"secrets-encryption": "false", "etcd-snapshot-compress": "false", "secrets-encryption-provider": "secretbox",
	}
	// These work only beside another setting.
	companions := map[string]string{
		"image-credential-provider-bin-dir": "image-credential-provider-config: /a",
		"image-credential-provider-config":  "image-credential-provider-bin-dir: /a",
		"datastore-certfile":                "datastore-keyfile: " + tokenFile,
		"datastore-keyfile":                 "datastore-certfile: " + tokenFile,
		"cluster-reset-restore-path":        "cluster-reset: true",
		"etcd-s3":                           "etcd-s3-config-secret: a",
		"etcd-s3-bucket":                    "etcd-s3: true\netcd-s3-config-secret: a",
	}
	seen := map[string]string{}
	for _, d := range definitions(&Settings{}) {
		if d.lack != nil {
			continue
		}
		sample, found := samples[d.name]
		if !found {
			sample = samples[d.into.placeholder]
		}
		beside := companions[d.name]
		want := input{yaml: beside, argv: []string{"--" + d.name + "=" + sample}}.clean(t)
		equal(t, input{yaml: beside, files: files{"config.yaml.d/a.yaml": d.name + ": " + sample}}.clean(t), want)
		for _, variable := range d.variables() {
			equal(t, input{yaml: beside, env: env{variable: sample}}.clean(t), want)
		}
		if without, _, _ := (input{yaml: beside}).load(t); reflect.DeepEqual(want, without) {
			t.Errorf("%s changes nothing", d.name)
		}

		encoded, err := json.Marshal(want)
		must(t, err)
		var decoded Settings
		must(t, json.Unmarshal(encoded, &decoded))
		equal(t, &decoded, want)
		if other, found := seen[string(encoded)]; found {
			t.Errorf("%s sets the same field as %s", d.name, other)
		}
		seen[string(encoded)] = d.name
	}
}

func TestS3FromSecret(t *testing.T) {
	got, err := S3FromSecret("s3", map[string][]byte{
		"etcd-s3-endpoint": []byte("a:9000"), "etcd-s3-bucket": []byte("b\n"), "etcd-s3-insecure": []byte("true"), "etcd-s3-endpoint-ca": []byte("PEM\nPEM"),
	})
	must(t, err)
	equal(t, got, S3{Enabled: true, Endpoint: "a:9000", Bucket: "b", Insecure: true, CA: []byte("PEM\nPEM"), Region: "us-east-1", Lookup: "auto", Timeout: 5 * time.Minute})
	if _, err := S3FromSecret("s3", map[string][]byte{"etcd-s3-timeout": []byte("soon")}); err == nil || !strings.Contains(err.Error(), "the Secret s3: etcd-s3-timeout") {
		t.Errorf("got %v", err)
	}
}

func TestAcceptedRangesAreUsable(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	cidr := func() string {
		return fmt.Sprintf("10.%d.%d.%d/%d", random.IntN(3), random.IntN(256), random.IntN(256), 12+random.IntN(21))
	}
	accepted := 0
	for range 300 {
		s, _, err := input{args: "--cluster-cidr " + cidr() + " --service-cidr " + cidr()}.load(t)
		if err != nil {
			continue
		}
		accepted++
		pods, services := s.Cluster.PodCIDRs[0], s.Cluster.ServiceCIDRs[0]
		if pods.Contains(services.Addr()) || services.Contains(pods.Addr()) || pods.Bits() > 24 || !services.Contains(s.Cluster.DNS) {
			t.Errorf("accepted %+v", s.Cluster)
		}
	}
	if accepted < 50 {
		t.Errorf("only %d of 300 were accepted", accepted)
	}
}

func FuzzConfigFile(f *testing.F) {
	f.Add("node-name: a\ntls-san+: [b, c]\nwrite-kubeconfig-mode: 0640")
	f.Add("cluster-cidr: &a fd00::/56,10.0.0.0/16\nservice-cidr: *a")
	f.Add("etcd-snapshot-schedule-cron: TZ=UTC 0 */2 * * *\ndatastore-endpoint: mysql://a:b@tcp(c:1)/d")
	f.Add("? [a]\n: b\nnode-taint: a=b:NoExecute\ncluster-dns: ::1")
	f.Fuzz(func(t *testing.T, text string) {
		s, _, err := input{yaml: text}.load(t)
		if err == nil {
			if s.Node.Name == "" || !s.Cluster.ServiceCIDRs[0].Contains(s.Cluster.DNS) {
				t.Errorf("accepted %+v", s)
			}
		} else if cause, fix := health.Explain(err); fix == "" || !strings.Contains(cause, "config.yaml") {
			t.Errorf("no file or no fix: %v", err)
		}
	})
}
