package cluster

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"skerry/internal/certs"
	"skerry/tests/harness"
)

const (
	// storeSecret is the part of every password that no encoding changes.
	storeSecret   = "hunter2"
	storePassword = storeSecret + "@/:?#%"
	storeTLS      = "/etc/store"
	storeData     = "/var/lib/store"
)

// An externalStore takes only TLS with a client certificate, and the user skerry.
type externalStore struct {
	*harness.Host
	kind string
	// endpoint's arguments mean nothing to etcd.
	endpoint func(password, database string) string
	command  []string
	quit     syscall.Signal

	ca      *certs.CA
	process *harness.Process
}

// newStoreHost makes a host with the programs of a store, and its certificate.
func newStoreHost(t *testing.T, programs string) *externalStore {
	t.Helper()
	s := &externalStore{Host: harness.NewNetwork(t).NewHost(t, "store"), ca: newStoreCA(t), quit: syscall.SIGTERM}
	if out, err := exec.Command("cp", "--archive", filepath.Join(storePrograms, programs, "usr"), s.Path("/")).CombinedOutput(); err != nil {
		t.Fatalf("%s%v: run `make test-control`", out, err)
	}
	s.issue(t, s.Host, certs.Leaf{User: "store", Hosts: []string{s.IP}})
	s.Run(t, "mkdir", "--mode=700", storeData)
	s.Run(t, "chown", "--recursive", "nobody", storeTLS, storeData)
	return s
}

const storePrograms = "../../.cache/datastores"

func newStoreCA(t *testing.T) *certs.CA {
	t.Helper()
	certificate, key, err := certs.NewCA("store-ca", time.Now())
	harness.Must(t, err)
	ca, err := certs.ParseCA(certificate, key)
	harness.Must(t, err)
	return ca
}

// issue gives a host ca.crt, own.crt and own.key.
func (s *externalStore) issue(t *testing.T, h *harness.Host, leaf certs.Leaf) {
	t.Helper()
	h.WriteFile(t, storeTLS+"/ca.crt", string(certs.Encode(s.ca.Chain...)), 0o644)
	_, err := s.ca.Ensure(certs.Pair(h.Path(storeTLS+"/own")), leaf, time.Now())
	harness.Must(t, err)
}

// asNobody is for PostgreSQL, which refuses to run as root.
func asNobody(command ...string) []string {
	return append([]string{"--reuid=nobody", "--regid=nogroup", "--clear-groups"}, command...)
}

func (s *externalStore) start(t *testing.T) {
	t.Helper()
	s.process = s.Start(t, "setpriv", asNobody(s.command...)...)
}

func newPostgres(t *testing.T) *externalStore {
	s := newStoreHost(t, "postgres")
	versions, err := os.ReadDir(storePrograms + "/postgres/usr/lib/postgresql")
	harness.Must(t, err)
	bin := "/usr/lib/postgresql/" + versions[0].Name() + "/bin/"
	s.Run(t, "setpriv", asNobody(bin+"initdb", "--locale=C", "--encoding=UTF8", "--no-sync", storeData)...)
	_, err = s.TryWithInput("CREATE USER skerry CREATEDB PASSWORD '"+storePassword+"'\n",
		"setpriv", asNobody(bin+"postgres", "--single", "-D", storeData, "postgres")...)
	harness.Must(t, err)
	s.WriteFile(t, storeData+"/pg_hba.conf", "hostssl all skerry all scram-sha-256 clientcert=verify-full\n", 0o600)

	s.kind, s.quit = "postgres", syscall.SIGINT // after SIGTERM it would wait for its clients
	s.command = []string{bin + "postgres", "-D", storeData, "-h", s.IP, "-k", "", "--ssl=on",
		"--ssl-ca-file=" + storeTLS + "/ca.crt", "--ssl-cert-file=" + storeTLS + "/own.crt", "--ssl-key-file=" + storeTLS + "/own.key"}
	s.endpoint = func(password, database string) string {
		return fmt.Sprintf("postgres://%s@%s:5432/%s", url.UserPassword("skerry", password), s.IP, database)
	}
	return s
}

func newMariaDB(t *testing.T) *externalStore {
	s := newStoreHost(t, "mariadb")
	options := []string{"--no-defaults", "--datadir=" + storeData, "--skip-name-resolve", "--innodb-log-file-size=16M"}
	s.Run(t, "setpriv", asNobody(append([]string{"mariadb-install-db"}, append(options, "--skip-test-db")...)...)...)
	s.WriteFile(t, storeTLS+"/user.sql", "GRANT ALL ON *.* TO skerry IDENTIFIED BY '"+storePassword+"' REQUIRE X509;\n", 0o644)

	s.kind = "mysql"
	s.command = append(append([]string{"mariadbd"}, options...), "--init-file="+storeTLS+"/user.sql", "--socket="+storeData+"/socket",
		"--ssl-ca="+storeTLS+"/ca.crt", "--ssl-cert="+storeTLS+"/own.crt", "--ssl-key="+storeTLS+"/own.key")
	s.endpoint = func(password, database string) string {
		return fmt.Sprintf("mysql://skerry:%s@tcp(%s:3306)/%s", password, s.IP, database)
	}
	return s
}

func newExternalEtcd(t *testing.T) *externalStore {
	s := newStoreHost(t, "etcd")
	address := "https://" + s.IP + ":2379"
	s.kind = "etcd"
	s.command = []string{"etcd", "--data-dir=" + storeData, "--log-level=warn", "--listen-client-urls=" + address, "--advertise-client-urls=" + address,
		"--client-cert-auth", "--trusted-ca-file=" + storeTLS + "/ca.crt", "--cert-file=" + storeTLS + "/own.crt", "--key-file=" + storeTLS + "/own.key"}
	// Nothing listens at the first, as if that member were down.
	s.endpoint = func(string, string) string { return "https://" + s.IP + ":2479," + address }
	return s
}

// newServerHost makes a host with a client certificate.
func (s *externalStore) newServerHost(t *testing.T, name string) *harness.Host {
	t.Helper()
	h := s.LAN.NewHost(t, name)
	s.issue(t, h, certs.Leaf{User: "skerry"})
	return h
}

// flags are those that work, unless later ones replace them.
func (s *externalStore) flags(later ...string) []string {
	return append([]string{"--datastore-endpoint", s.endpoint(storePassword, "cluster"), "--datastore-cafile=" + storeTLS + "/ca.crt",
		"--datastore-certfile=" + storeTLS + "/own.crt", "--datastore-keyfile=" + storeTLS + "/own.key"}, later...)
}
