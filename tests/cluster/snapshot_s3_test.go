package cluster

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"k8s.io/client-go/util/cert"

	"skerry/internal/nshost"
	"skerry/tests/harness"
)

const (
	s3Access, s3Secret = "AKSKERRYTEST", "the-secret-key-of-the-bucket"
	// s3Writer has the same secret, and may neither list nor read.
	s3Writer = "AKSKERRYWRITER"
)

// s3Server is SeaweedFS with a bucket named backups.
type s3Server struct {
	*harness.Host
	client            *minio.Client
	plain, secure, ca string
}

func startS3(t *testing.T, lan *harness.Network) s3Server {
	t.Helper()
	weed, err := os.ReadFile("../../.cache/seaweedfs/bin/weed")
	if err != nil {
		t.Fatalf("%v: run `make test-control`", err)
	}
	h := lan.NewHost(t, "s3")
	chain, key, err := cert.GenerateSelfSignedCertKey(h.IP, nil, nil)
	harness.Must(t, err)
	s := s3Server{Host: h, plain: h.IP + ":8333", secure: h.IP + ":8443", ca: string(chain)}
	harness.Must(t, os.WriteFile(h.Path("/usr/local/bin/weed"), weed, 0o755))
	h.WriteFile(t, "/var/s3/tls.crt", s.ca, 0o600)
	h.WriteFile(t, "/var/s3/tls.key", string(key), 0o600)
	h.WriteFile(t, "/var/s3/users.json", fmt.Sprintf(`{"identities": [
		{"name": "admin", "credentials": [{"accessKey": %q, "secretKey": %[3]q}], "actions": ["Admin"]},
		{"name": "writer", "credentials": [{"accessKey": %[2]q, "secretKey": %[3]q}], "actions": ["Write"]}]}`, s3Access, s3Writer, s3Secret), 0o600)
	h.Start(t, "weed", "server", "-dir=/var/s3", "-ip="+h.IP, "-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=30",
		"-s3", "-s3.config=/var/s3/users.json", "-s3.port.https=8443", "-s3.cert.file=/var/s3/tls.crt", "-s3.key.file=/var/s3/tls.key")
	s.client, err = minio.New(s.plain, &minio.Options{
		Creds: credentials.NewStaticV4(s3Access, s3Secret, ""), Region: "us-east-1", MaxRetries: 1,
		Transport: &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true},
	})
	harness.Must(t, err)
	harness.Eventually(t, "the bucket to take a file", func() error {
		_ = s.client.MakeBucket(t.Context(), "backups", minio.MakeBucketOptions{}) // it may exist by now
		_, err := s.client.PutObject(t.Context(), "backups", "site/notes", strings.NewReader("other"), 5, minio.PutObjectOptions{})
		return err
	})
	return s
}

// awaitCopy waits until a folder of the bucket has a host's file.
func (s s3Server) awaitCopy(t *testing.T, folder string, h *harness.Host, file string) {
	t.Helper()
	harness.Eventually(t, file+" to reach the bucket", func() error {
		object, err := s.client.GetObject(t.Context(), "backups", folder+"/"+path.Base(file), minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer object.Close()
		data, err := io.ReadAll(object)
		if err == nil && string(data) != h.ReadFile(t, file) {
			t.Fatalf("the bucket's copy of %s differs", file)
		}
		return err
	})
}

func waitForSnapshotWarning(t *testing.T, h *harness.Host, warned bool) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("status to warn of snapshots: ", warned), func() error {
		status, err := h.Status()
		if got := status.Component("snapshots"); err == nil && (got.State == "" || warned != (got.Cause != "")) {
			err = fmt.Errorf("it says %+v", got)
		}
		return err
	})
}

func TestControlSnapshotS3(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	h := harness.NewHost(t)
	s3 := startS3(t, h.LAN)
	inBucket := func(file string) string { return "s3://backups/site/" + path.Base(file) }
	settings := fmt.Sprintf("disable-agent: true\netcd-s3: true\netcd-s3-endpoint: %s\netcd-s3-insecure: true\n", s3.plain)
	h.WriteFile(t, "/etc/skerry/config.yaml", settings+fmt.Sprintf(
		"etcd-s3-bucket: backups\netcd-s3-folder: site\netcd-s3-access-key: %s\netcd-s3-secret-key: %s\n", s3Access, s3Secret), 0o600)
	c := harness.StartCluster(t, h, noScheduledSnapshots, "--debug")
	seedSnapshotData(t, c)
	restart := func(t *testing.T, flags ...string) {
		t.Helper()
		c.Server.Stop(t)
		if strings.Contains(c.Server.Log(t), s3Secret) {
			t.Error("the secret key is in the log")
		}
		c = harness.StartCluster(t, h, flags...)
	}
	var kept string

	step(t, "upload, list, prune and delete", func(t *testing.T) {
		expectText(t, runSnapshot(t, h, "save"), "s3://backups/site/on-demand-server-")
		deleted := saveSnapshot(t, h)
		kept = saveSnapshot(t, h)
		s3.awaitCopy(t, "site", h, kept)
		runSnapshot(t, h, "prune", "--snapshot-retention=2")
		expectSnapshots(t, h, []string{deleted, kept, inBucket(deleted), inBucket(kept)})
		runSnapshot(t, h, "delete", path.Base(deleted), kept)
		expectSnapshots(t, h, []string{inBucket(kept)})
	})
	t.Run("a URL means its own folder", func(t *testing.T) {
		expectText(t, runSnapshot(t, h, "verify", inBucket(kept), "--s3-folder=other"), "is whole")
		_, err := trySnapshot(h, "verify", "s3://backups/other/"+path.Base(kept))
		expectError(t, err, "there is no snapshot")
	})
	t.Run("wrong keys", func(t *testing.T) {
		for _, command := range []string{"save", "list"} {
			out, err := trySnapshot(h, command, "--s3-secret-key=wrong")
			expectError(t, err, "signature", "etcd-s3")
			expectText(t, out, snapshotDir)
		}
	})
	t.Run("TLS", func(t *testing.T) {
		h.WriteFile(t, "/var/spare/ca.crt", s3.ca, 0o600)
		list := []string{"list", "--s3-insecure=false", "--s3-endpoint=" + s3.secure}
		_, err := trySnapshot(h, list...)
		expectError(t, err, "certificate")
		for _, trust := range []string{"--s3-endpoint-ca=/var/spare/ca.crt", "--s3-skip-ssl-verify"} {
			expectText(t, runSnapshot(t, h, append(list, trust)...), inBucket(kept))
		}
	})
	t.Run("the secret key is in no process's arguments, and no file that others can read", func(t *testing.T) {
		if found := hostProcesses(t, h, func(p nshost.Process) bool { return strings.Contains(fmt.Sprint(p.Args), s3Secret) }); len(found) > 0 {
			t.Errorf("it is in %+v", found)
		}
		for _, dir := range []string{"/run/skerry", dataDir + "/server"} {
			walkFiles(t, h, dir, func(path string, info fs.FileInfo, data []byte) {
				if info.Mode()&0o077 != 0 && strings.Contains(string(data), s3Secret) {
					t.Errorf("it is in %s", path)
				}
			})
		}
	})
	step(t, "an upload waits for the link", func(t *testing.T) {
		s3.Cut(t)
		file := saveSnapshot(t, h)
		waitForSnapshotWarning(t, h, true)
		h.LAN.Heal(t)
		s3.awaitCopy(t, "site", h, file)
		waitForSnapshotWarning(t, h, false)

		s3.Cut(t)
		runSnapshot(t, h, "delete", file)
	})
	step(t, "also across a power cut", func(t *testing.T) {
		h.Sync(t)
		file := saveSnapshot(t, h)
		if strings.Contains(c.Server.Log(t), s3Secret) {
			t.Error("the secret key is in the debug log")
		}
		cutPowerAndBoot(t, h)
		c = harness.StartCluster(t, h, noScheduledSnapshots)
		waitForSnapshotWarning(t, h, true)
		h.LAN.Heal(t)
		s3.awaitCopy(t, "site", h, file)
	})
	step(t, "a new machine restores from the bucket", func(t *testing.T) {
		seen := setSnapshotMarker(t, c, "in no snapshot")
		other := h.LAN.NewHost(t, "other")
		other.Env = []string{"AWS_ACCESS_KEY_ID=" + s3Access, "AWS_SECRET_ACCESS_KEY=" + s3Secret}
		runSnapshot(t, other, "restore", path.Base(kept), "--token", c.Token(t),
			"--s3", "--s3-endpoint", s3.plain, "--s3-insecure", "--s3-bucket=backups", "--s3-folder=site")
		expectSnapshotData(t, harness.StartCluster(t, other, "--disable-agent"), "first", seen)
	})

	h.WriteFile(t, "/etc/skerry/config.yaml", settings+"etcd-s3-config-secret: s3\n", 0o600)
	setSecret := func(t *testing.T, access string) {
		_, err := h.TryWithInput(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: s3, namespace: kube-system}, stringData: {
  etcd-s3-endpoint: %q, etcd-s3-endpoint-ca: %q, etcd-s3-bucket: backups, etcd-s3-folder: secret, etcd-s3-retention: "1",
  etcd-s3-access-key: %s, etcd-s3-secret-key: %s}}`, s3.secure, s3.ca, access, s3Secret), "skerry", "kubectl", "apply", "--filename=-")
		harness.Must(t, err)
	}
	step(t, "the settings come from a Secret, and scheduled snapshots are pruned", func(t *testing.T) {
		restart(t, "--etcd-snapshot-schedule-cron=@every 3s")
		waitForSnapshotWarning(t, h, true)
		setSecret(t, s3Access)
		var seen []string
		harness.Eventually(t, "one scheduled snapshot to replace another in the bucket", func() error {
			list := slices.DeleteFunc(listSnapshots(t, h), func(s string) bool { return !strings.HasPrefix(s, "s3://backups/secret/etcd-snapshot-server-") })
			if len(list) == 1 && len(seen) > 0 && list[0] != seen[0] {
				return nil
			}
			seen = append(seen, list...)
			return fmt.Errorf("it has %q", list)
		})
	})
	step(t, "keys that cannot prune do not hold up uploads", func(t *testing.T) {
		setSecret(t, s3Writer)
		c.Server.WaitForLog(t, "Cannot remove old snapshots")
		waitForSnapshotWarning(t, h, false)
		restart(t, noScheduledSnapshots)
		s3.awaitCopy(t, "secret", h, saveSnapshot(t, h))
	})
}
