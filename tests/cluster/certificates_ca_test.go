package cluster

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"skerry/internal/certs"
	"skerry/tests/harness"
)

// ownCA is a user's CA, or a certificate from one.
type ownCA struct {
	chain []*x509.Certificate
	key   crypto.Signer
}

// issue signs a template. The zero ownCA makes a root.
func (parent ownCA) issue(t *testing.T, template *x509.Certificate) ownCA {
	key, err := certs.GenerateKey()
	harness.Must(t, err)
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().Add(-time.Hour), time.Now().AddDate(5, 0, 0), true
	issuer, signer := template, key
	if parent.key != nil {
		issuer, signer = parent.chain[0], parent.key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), signer)
	harness.Must(t, err)
	made, err := x509.ParseCertificate(der)
	harness.Must(t, err)
	return ownCA{append([]*x509.Certificate{made}, parent.chain...), key}
}

func (parent ownCA) child(t *testing.T, name string) ownCA {
	return parent.issue(t, &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign})
}

// keyPEM is in PKCS #8, as OpenSSL writes it.
func (parent ownCA) keyPEM(t *testing.T) []byte {
	der, err := x509.MarshalPKCS8PrivateKey(parent.key)
	harness.Must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

func (parent ownCA) write(t *testing.T, h *harness.Host, stem string) {
	h.WriteFile(t, stem+".crt", string(certs.Encode(parent.chain...)), 0o644)
	h.WriteFile(t, stem+".key", string(parent.keyPEM(t)), 0o600)
}

// admin is a client with a certificate from this CA.
func (parent ownCA) admin(t *testing.T, c *harness.Cluster) kubernetes.Interface {
	leaf := parent.issue(t, &x509.Certificate{Subject: pkix.Name{CommonName: "boss", Organization: []string{"system:masters"}}})
	return clientAs(t, c, func(config *rest.Config) {
		config.CertData, config.KeyData = certs.Encode(leaf.chain...), leaf.keyPEM(t)
	})
}

func TestControlCertificatesFromOwnCA(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	h := harness.NewHost(t)
	root := ownCA{}.child(t, "company")
	serverCA, clientCA := root.child(t, "division").child(t, "servers"), root.child(t, "clients")
	serverCA.write(t, h, serverTLSDir+"server-ca")
	clientCA.write(t, h, serverTLSDir+"client-ca")
	ownCA{}.child(t, "kubelets").write(t, h, serverTLSDir+"node-ca")
	h.WriteFile(t, serverTLSDir+"service.key", string(ownCA{}.child(t, "tokens").keyPEM(t)), 0o600)

	clientCA.write(t, h, serverTLSDir+"etcd-ca")
	expectRefusal(t, h, []string{"--cluster-init"}, "client-ca would vouch for all that etcd-ca signs", "Fix:")
	root.child(t, "etcd").write(t, h, serverTLSDir+"etcd-ca")
	c := harness.StartCluster(t, h, "--cluster-init")
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	c.RunPod(t, harness.PodOn("edge", "far", "serve"))
	firstToken := serviceAccountToken(t, c)

	check := func(t *testing.T, c *harness.Cluster, clientCA ownCA) {
		expectReachable(t, c, "far")
		harness.Must(t, tryListingPods(t, clientCA.admin(t, c), "default"))
		for _, stranger := range []ownCA{root, root.child(t, "another team")} {
			expectUnauthorized(t, stranger.admin(t, c))
		}
		rootOnly := clientAs(t, c, func(config *rest.Config) { config.CAData, config.BearerToken = certs.Encode(root.chain...), firstToken })
		expectForbidden(t, "a service account that trusts only the root", tryListingPods(t, rootOnly, "default"))
		checkSigningRequest(t, c, clientCA.chain[0])
	}
	step(t, "from the first start", func(t *testing.T) { check(t, c, clientCA) })

	step(t, "rotated to others", func(t *testing.T) {
		_, err := c.Try("skerry", "certificate", "rotate-ca", "--path=/var/lib/next")
		expectError(t, err, "holds no CA")
		next := root.child(t, "next clients")
		next.write(t, h, "/var/lib/next/client-ca")
		root.child(t, "next servers").write(t, h, "/var/lib/next/server-ca")
		root.child(t, "next kubelets").write(t, h, "/var/lib/next/node-ca")
		_, err = c.Try("skerry", "certificate", "rotate-ca", "--path=/var/lib/next")
		expectError(t, err, "a node could pose as a server")
		h.Run(t, "sh", "-c", "rm /var/lib/next/node-ca.*")
		h.WriteFile(t, "/var/lib/next/service.key", string(ownCA{}.child(t, "next tokens").keyPEM(t)), 0o600)

		now := changeCAs(t, []*harness.Cluster{c}, "--path=/var/lib/next")[0]
		waitForTrust(t, now, edge.Host)
		check(t, now, next)
		harness.Must(t, tryListingPods(t, clientCA.admin(t, now), "default"))

		now = changeCAs(t, []*harness.Cluster{now}, "--finish")[0]
		expectUnauthorized(t, clientCA.admin(t, now))
		expectUnauthorized(t, clientAs(t, now, func(config *rest.Config) { config.BearerToken = firstToken }))
		firstToken = serviceAccountToken(t, now)
		check(t, now, next)
	})
}

func expectUnauthorized(t *testing.T, client kubernetes.Interface) {
	t.Helper()
	if err := tryListingPods(t, client, "default"); !apierrors.IsUnauthorized(err) {
		t.Errorf("got %v, want Unauthorized", err)
	}
}

// checkSigningRequest gets a user's certificate through the API, and uses it.
func checkSigningRequest(t *testing.T, c *harness.Cluster, signer *x509.Certificate) {
	user := ownCA{}.child(t, "only a key")
	request, err := cert.MakeCSR(user.key, &pkix.Name{CommonName: "mei"}, nil, nil)
	harness.Must(t, err)
	name := strings.ToLower(rand.Text())
	c.Apply(t, fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: %s},
  spec: {signerName: kubernetes.io/kube-apiserver-client, usages: [client auth], request: %s}}`, name, base64.StdEncoding.EncodeToString(request)))
	c.Kubectl(t, "certificate", "approve", name)
	var issued []byte
	harness.Eventually(t, "the request to be signed", func() error {
		issued, _ = base64.StdEncoding.DecodeString(c.Kubectl(t, "get", "csr", name, "--output=jsonpath={.status.certificate}")) // parsed below
		chain, err := cert.ParseCertsPEM(issued)
		if err != nil {
			return err
		}
		return chain[0].CheckSignatureFrom(signer)
	})
	mei := clientAs(t, c, func(config *rest.Config) { config.CertData, config.KeyData = issued, user.keyPEM(t) })
	expectError(t, tryListingPods(t, mei, "default"), `User "mei" cannot list`)
}

func TestControlCertificatesRotateCA(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	old := harness.StartRaft(t, 3, "--disable-agent")
	first, oldToken := old[0], old[0].Token(t)
	// One server has a node too.
	old[1].Server.Stop(t)
	old[1] = harness.StartCluster(t, old[1].Host)
	edge, away := first.AddAgent(t, first.LAN.NewHost(t, "edge")), first.AddAgent(t, first.LAN.NewHost(t, "away"))
	nodes, pods, containers := []*harness.Host{old[1].Host, edge.Host, away.Host}, []string{"server2", "edge", "away"}, map[string][]string{}
	for _, h := range nodes {
		first.RunPod(t, harness.PodOn(h.Name, h.Name, "serve"))
		containers[h.Name] = runningContainers(t, h, h.Name)
	}
	// This is what a pod has that has not heard of the rotation.
	account := clientAs(t, first, func(config *rest.Config) { config.BearerToken = serviceAccountToken(t, first) })
	caKeys, _ := findCertificates(t, old[1].Host)
	oldKeys := first.Run(t, "cat", caKeys...)
	away.Process.Stop(t)
	servers := slices.Clone(old)

	step(t, "the old CAs stay trusted", func(t *testing.T) {
		_, err := first.Try("skerry", "certificate", "rotate-ca", "--finish")
		expectError(t, err, "no replaced CA")
		old[2].Server.Stop(t)
		copy(servers, changeCAs(t, old[:2]))
		_, err = first.Try("skerry", "certificate", "rotate-ca", "--finish")
		expectError(t, err, "waiting for server server3")
		servers[2] = harness.StartCluster(t, old[2].Host, "--disable-agent")
		waitForEncryption(t, servers[2], "aescbc", "done")

		for _, key := range caKeys {
			if now := first.ReadFile(t, key); strings.Contains(oldKeys, now) || now != servers[1].ReadFile(t, key) || now != servers[2].ReadFile(t, key) {
				t.Errorf("%s was kept, or differs between the servers", key)
			}
		}
		waitForTrust(t, servers[0], old[1].Host, edge.Host)
		for i, c := range servers {
			harness.Eventually(t, "the old kubeconfig to work", func() error { return tryListingPods(t, old[i].Client, "default") })
			expectReachable(t, c, "server2", "edge")
		}
	})

	step(t, "until it is finished", func(t *testing.T) {
		servers = changeCAs(t, servers, "--finish")
		for _, c := range old {
			expectUnauthorized(t, c.Client)
		}
		expectForbidden(t, "a service account with the old CA", tryListingPods(t, account, "default"))
		harness.Eventually(t, "aggregated APIs to be given the new CA alone", func() error {
			listed, err := servers[0].TryKubectl("", "get", "configmap", "extension-apiserver-authentication", "--namespace=kube-system", "--output=jsonpath={.data.client-ca-file}")
			if err == nil && listed != first.ReadFile(t, serverTLSDir+"client-ca.crt") {
				err = errors.New(listed)
			}
			return err
		})
		harness.Eventually(t, "pods to be given the new CA alone", func() error {
			published, err := servers[0].TryKubectl("", "get", "configmap", "kube-root-ca.crt", `--output=jsonpath={.data.ca\.crt}`)
			if err == nil && published != first.ReadFile(t, serverTLSDir+"server-ca.crt") {
				err = errors.New(published)
			}
			return err
		})
	})

	step(t, "an agent that was away comes back", func(t *testing.T) {
		away.StartAgent(t, "--server", first.URL())
		waitForTrust(t, servers[0], nodes...)
		for _, c := range servers {
			expectReachable(t, c, pods...)
		}
		for _, h := range nodes {
			if now := runningContainers(t, h, h.Name); !slices.Equal(now, containers[h.Name]) {
				t.Errorf("the containers on %s were %q, and are %q", h.Name, containers[h.Name], now)
			}
		}
	})

	step(t, "old and new tokens join", func(t *testing.T) {
		edge.Process.Stop(t)
		edge.StartAgent(t, "--server", first.URL(), "--token", oldToken).WaitForLink(t, true)
		if first.Token(t) == oldToken {
			t.Error("the token still pins the old CA")
		}
		for name, token := range map[string]string{"with-old": oldToken, "with-new": first.Token(t)} {
			first.LAN.NewHost(t, name).StartAgent(t, "--server", first.URL(), "--token", token)
			servers[0].WaitForNode(t, name, "to be ready", harness.IsNodeReady)
		}
	})
}

// changeCAs runs rotate-ca on the first server, and returns all of them once they have followed, with their new kubeconfigs.
func changeCAs(t *testing.T, servers []*harness.Cluster, flags ...string) (now []*harness.Cluster) {
	t.Helper()
	var before []string
	for _, c := range servers {
		before = append(before, c.ReadFile(t, harness.Kubeconfig))
	}
	harness.Eventually(t, "the datastore to take writes", func() error {
		_, err := createConfigMap(t.Context(), servers[0], "before rotate-ca")
		return err
	})
	servers[0].Run(t, "skerry", append([]string{"certificate", "rotate-ca"}, flags...)...)
	for i, c := range servers {
		harness.Eventually(t, "a new kubeconfig on "+c.Name, func() error {
			if c.ReadFile(t, harness.Kubeconfig) == before[i] {
				return errors.New("it is the old one")
			}
			return nil
		})
		now = append(now, harness.Connect(t, c.Host, c.Server))
	}
	return now
}

// waitForTrust waits until nodes have certificates from a server's present CAs.
func waitForTrust(t *testing.T, c *harness.Cluster, nodes ...*harness.Host) {
	t.Helper()
	for _, h := range nodes {
		for i, ca := range []string{"client-ca.crt", "node-ca.crt"} {
			harness.Eventually(t, h.Name+" to have a certificate from the new "+ca, func() error {
				return readCertificate(t, h, nodeCertificates()[i]).CheckSignatureFrom(readCertificate(t, c.Host, serverTLSDir+ca))
			})
		}
	}
}
