package config

import (
	"cmp"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"skerry/internal/health"
)

// Datastore says where a server keeps the cluster's objects.
type Datastore struct {
	ClusterInit bool
	EtcdArgs    []string

	// Endpoint names an external store, and may hold its password.
	Endpoint                  string
	CAFile, CertFile, KeyFile string

	Reset       bool
	RestorePath string
}

// Snapshots says when and where a server saves its datastore.
type Snapshots struct {
	Disabled  bool
	Schedule  string // in cron's form
	Name      string
	Dir       string
	Retention int // zero keeps all
	Compress  bool
	S3        S3
}

// S3 is a bucket for snapshots.
type S3 struct {
	Enabled                            bool
	Endpoint, Region, Bucket, Folder   string
	AccessKey, SecretKey, SessionToken string
	Lookup                             string // auto, dns or path
	CAFile, Proxy                      string
	CA                                 []byte // from the Secret only
	SkipVerify, Insecure               bool
	Timeout                            time.Duration
	Retention                          int // zero for that of Snapshots
	// ConfigSecret names a Secret in kube-system that holds the above.
	ConfigSecret string
}

func datastoreSettings(d *Datastore) []setting {
	return []setting{
		{name: "cluster-init", k3s: "CLUSTER_INIT", into: boolean(&d.ClusterInit),
			help: "Keep the data in embedded etcd, so that more servers can join; a SQLite datastore is migrated"},
		{name: "etcd-arg", into: arguments(&d.EtcdArgs), secret: true,
			help: "Extra flag for embedded etcd"},
		{name: "cluster-reset", k3s: "CLUSTER_RESET", into: boolean(&d.Reset),
			help: "Make this server the only member of embedded etcd, and exit"},
		{name: "cluster-reset-restore-path", into: one(&d.RestorePath, "file", parseText),
			help: "Snapshot for cluster-reset to restore"},
		{name: "datastore-endpoint", k3s: "DATASTORE_ENDPOINT", into: one(&d.Endpoint, "url", parseDatastoreEndpoint), secret: true,
			help: "External datastore: postgres://..., mysql://..., or etcd's URLs with commas between them"},
		{name: "datastore-cafile", k3s: "DATASTORE_CAFILE", into: one(&d.CAFile, "path", parsePath),
			help: "CA of the external datastore's certificate"},
		{name: "datastore-certfile", k3s: "DATASTORE_CERTFILE", into: one(&d.CertFile, "path", parsePath),
			help: "Client certificate for the external datastore"},
		{name: "datastore-keyfile", k3s: "DATASTORE_KEYFILE", into: one(&d.KeyFile, "path", parsePath),
			help: "Key of that certificate"},
	}
}

func snapshotSettings(s *Snapshots) []setting {
	return append([]setting{
		{name: "etcd-disable-snapshots", into: boolean(&s.Disabled),
			help: "Take no scheduled snapshots"},
		{name: "etcd-snapshot-schedule-cron", def: "0 */12 * * *", into: one(&s.Schedule, "cron", parseSchedule),
			help: "When to take snapshots, in the host's time zone"},
		{name: "etcd-snapshot-name", def: "etcd-snapshot", into: one(&s.Name, "name", ParseSnapshotName),
			help: "Start of scheduled snapshots' file names"},
		{name: "etcd-snapshot-dir", into: one(&s.Dir, "path", parsePath),
			help: "Folder for snapshots; server/db/snapshots in the data directory by default"},
		{name: "etcd-snapshot-retention", def: "5", into: one(&s.Retention, "count", parseCount),
			help: "How many snapshots pruning keeps; 0 keeps all"},
		{name: "etcd-snapshot-compress", def: "true", into: boolean(&s.Compress),
			help: "Compress snapshots with zstd"},
		{name: "etcd-s3", into: boolean(&s.S3.Enabled),
			help: "Keep snapshots in S3 too"},
		{name: "etcd-s3-config-secret", into: one(&s.S3.ConfigSecret, "name", parseDNSName),
			help: "Secret in kube-system that holds the other etcd-s3 settings"},
	}, bucketSettings(&s.S3)...)
}

func bucketSettings(s *S3) []setting {
	return []setting{
		{name: "etcd-s3-endpoint", def: "s3.amazonaws.com", into: one(&s.Endpoint, "host", parseText),
			help: "S3 server, as HOST or HOST:PORT"},
		{name: "etcd-s3-region", def: "us-east-1", into: one(&s.Region, "name", parseText),
			help: "Region of the bucket"},
		{name: "etcd-s3-bucket", into: one(&s.Bucket, "name", parseText),
			help: "Bucket, which must exist"},
		{name: "etcd-s3-folder", into: one(&s.Folder, "name", parseText),
			help: "Folder in the bucket"},
		{name: "etcd-s3-access-key", into: one(&s.AccessKey, "key", parseText), secret: true,
			help: "Access key; AWS_ACCESS_KEY_ID by default"},
		{name: "etcd-s3-secret-key", into: one(&s.SecretKey, "key", parseText), secret: true,
			help: "Secret key; AWS_SECRET_ACCESS_KEY by default"},
		{name: "etcd-s3-session-token", into: one(&s.SessionToken, "token", parseText), secret: true,
			help: "Session token; AWS_SESSION_TOKEN by default"},
		{name: "etcd-s3-bucket-lookup-type", def: "auto", into: one(&s.Lookup, "type", choice("auto", "dns", "path")),
			help: "Where the bucket's name goes in a URL: auto, dns or path"},
		{name: "etcd-s3-endpoint-ca", into: one(&s.CAFile, "path", parsePath),
			help: "CA of the S3 server's certificate"},
		{name: "etcd-s3-skip-ssl-verify", into: boolean(&s.SkipVerify),
			help: "Accept any certificate from the S3 server"},
		{name: "etcd-s3-insecure", into: boolean(&s.Insecure),
			help: "Reach the S3 server by plain HTTP"},
		{name: "etcd-s3-proxy", into: one(&s.Proxy, "url", parseProxy), secret: true,
			help: "Proxy for S3, in place of the environment's"},
		{name: "etcd-s3-timeout", def: "5m", into: one(&s.Timeout, "time", parseTimeout),
			help: "Limit on one transfer"},
		{name: "etcd-s3-retention", into: one(&s.Retention, "count", parseCount),
			help: "How many snapshots pruning keeps in S3; etcd-snapshot-retention by default"},
	}
}

// S3FromSecret reads a Secret whose keys are the etcd-s3 settings' names.
func S3FromSecret(name string, data map[string][]byte) (S3, error) {
	s := S3{Enabled: true, CA: data["etcd-s3-endpoint-ca"]} // here it is the certificate itself
	for _, d := range bucketSettings(&s) {
		if d.name == "etcd-s3-endpoint-ca" {
			continue
		}
		if err := d.apply(split(d, []value{{string(data[d.name]), "the Secret " + name}})); err != nil {
			return s, err
		}
	}
	return s, nil
}

func parseDatastoreEndpoint(text string) (string, error) {
	const forms = "write postgres://USER:PASSWORD@HOST:5432/DATABASE, mysql://USER:PASSWORD@tcp(HOST:3306)/DATABASE or https://HOST:2379"
	switch scheme, rest, _ := strings.Cut(text, "://"); scheme {
	case "postgres", "postgresql":
		if _, err := url.Parse(text); err != nil {
			return "", health.Problemf("percent-encode signs such as / ? # and % in the password", "not a URL")
		}
	case "mysql":
		if host := rest[strings.LastIndex(rest, "@")+1:]; host != "" && !strings.HasPrefix(host, "/") && !strings.Contains(host, ")/") {
			return "", health.Problemf(forms, "MySQL's address is not of the form tcp(HOST:PORT)/")
		}
	case "http", "https":
		text = strings.Join(strings.Fields(strings.ReplaceAll(text, ",", " ")), ",")
		for endpoint := range strings.SplitSeq(text, ",") {
			if u, err := url.Parse(endpoint); err != nil || u.Scheme != scheme || u.Port() == "" || u.User != nil {
				return "", health.Problemf("write each as "+scheme+"://HOST:2379", "not a list of etcd's URLs")
			}
		}
	default:
		return "", health.Problemf(forms, "not a datastore that Skerry knows")
	}
	return text, nil
}

func parseSchedule(text string) (string, error) {
	const fix = `write minute, hour, day, month and weekday, such as "0 */12 * * *", or "@every 6h"`
	// The library panics on a time zone that nothing follows.
	if strings.Contains(text, "TZ=") && !strings.Contains(text, " ") {
		return "", health.Problemf(fix, "not a schedule")
	}
	schedule, err := cron.ParseStandard(text)
	if err != nil || schedule.Next(time.Now()).IsZero() {
		return "", health.Problemf(fix, "not a schedule that ever comes due")
	}
	return text, nil
}

// ParseSnapshotName checks the start of a snapshot's file name.
func ParseSnapshotName(text string) (string, error) {
	if ok, _ := regexp.MatchString(`^\w[\w.-]{0,99}$`, text); !ok {
		return "", health.Problemf("use up to 100 letters, digits, dashes, dots and underscores", "not a name for snapshots")
	}
	return text, nil
}

func parseCount(text string) (int, error) {
	count, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, health.Problemf("write a whole number such as 5", "not a count")
	}
	return int(count), nil
}

func parseTimeout(text string) (time.Duration, error) {
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return 0, health.Problemf("write a time with its unit, such as 5m", "not a time")
	}
	return timeout, nil
}

func parseProxy(text string) (string, error) {
	if u, err := url.Parse(text); err != nil || u.Host == "" {
		return "", health.Problemf("write it as http://HOST:PORT", "not a proxy's URL")
	}
	return text, nil
}

// completeDatastore checks the rules that span the datastore's settings.
func (l *loading) completeDatastore() error {
	if l.role != RoleServer {
		return nil
	}
	d, s3 := &l.settings.Datastore, &l.settings.Snapshots.S3
	l.settings.Snapshots.Dir = cmp.Or(l.settings.Snapshots.Dir, l.settings.DataDir.Join("server", "db", "snapshots"))
	s3.AccessKey = cmp.Or(s3.AccessKey, l.getenv("AWS_ACCESS_KEY_ID"))
	s3.SecretKey = cmp.Or(s3.SecretKey, l.getenv("AWS_SECRET_ACCESS_KEY"))
	s3.SessionToken = cmp.Or(s3.SessionToken, l.getenv("AWS_SESSION_TOKEN"))
	for name, path := range map[string]string{
		"datastore-cafile": d.CAFile, "datastore-certfile": d.CertFile, "datastore-keyfile": d.KeyFile, "etcd-s3-endpoint-ca": s3.CAFile,
	} {
		l.warnIfMissing(name, path)
	}
	if s3.Bucket != "" && !s3.Enabled {
		l.warnf("%s has no effect without etcd-s3", l.where("etcd-s3-bucket"))
	}
	switch {
	case d.Endpoint != "" && d.ClusterInit:
		return health.Problemf("keep one", "%s and %s choose different datastores", l.where("datastore-endpoint"), l.where("cluster-init"))
	case d.RestorePath != "" && !d.Reset:
		return health.Problemf("add --cluster-reset, or run `skerry snapshot restore`", "%s does not work alone", l.where("cluster-reset-restore-path"))
	case strings.HasPrefix(d.Endpoint, "http:") && d.CAFile+d.CertFile != "":
		return health.Problemf("write https://", "%s is plain HTTP, so its TLS files would go unused", l.where("datastore-endpoint"))
	case (d.CertFile == "") != (d.KeyFile == ""):
		return health.Problemf("set both", "datastore-certfile and datastore-keyfile work only together")
	case s3.Enabled && s3.Bucket == "" && s3.ConfigSecret == "" && l.only == nil:
		return health.Problemf("set etcd-s3-bucket or etcd-s3-config-secret", "%s has no bucket", l.where("etcd-s3"))
	}
	return nil
}
