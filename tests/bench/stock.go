package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	stockConfig      = "/etc/kubernetes/"
	stockPKI         = stockConfig + "pki/"
	stockAdmin       = stockConfig + "super-admin.conf"
	stockImages      = "/var/lib/images"
	stockServiceCIDR = "10.96.0.0/12"
	containerdSocket = "/run/containerd/containerd.sock"
)

// These files depart from the defaults only where a test host needs it: it may
// have cgroup v1 or swap, has no systemd, and may not lower OOM scores.
var stockFiles = map[string]string{
	"/etc/containerd/config.toml": `version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = '` + pauseImage + `'
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
[plugins.'io.containerd.cri.v1.runtime'.cni]
use_internal_loopback = true
`,
	"/etc/cni/net.d/10-bridge.conflist": `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}
`,
	stockConfig + "kubelet.yaml": `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: ` + stockPKI + `ca.crt}}
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
`,
}

// stockDir is the folder that scripts/stock.sh filled, and the payload's.
type stockDir struct{ dir, payload string }

func stock(dir, payload string) subject {
	d := stockDir{dir, payload}
	return subject{name: "stock", kubeconfig: stockAdmin, programs: []string{dir, payload}, install: d.install, start: d.start,
		from: func(programs []string) subject { return stock(programs[0], programs[1]) }}
}

func (d stockDir) bin(program string) string { return filepath.Join(d.dir, "bin", program) }

func (d stockDir) install(ctx context.Context, h *host) error {
	err := errors.Join(h.addWebImage(stockImages), h.addPauseImage(stockImages), os.MkdirAll(h.Path("/opt/cni/bin"), 0o755))
	for path, text := range stockFiles {
		err = errors.Join(err, h.writeFile(path, text))
	}
	err = errors.Join(err, os.Symlink(d.bin("host-local"), h.Path("/opt/cni/bin/host-local")))
	for _, link := range []string{"/usr/local/bin/runc", "/usr/local/bin/containerd-shim-runc-v2", "/opt/cni/bin/bridge"} {
		err = errors.Join(err, os.RemoveAll(h.Path(link)), os.Symlink(filepath.Join(d.payload, filepath.Base(link)), h.Path(link)))
	}
	if err != nil {
		return err
	}
	// With no version given, kubeadm would look for the newest on the internet.
	version, err := h.Command(ctx, d.bin("kubeadm"), "version", "--output=short").Output()
	if err != nil {
		return fmt.Errorf("kubeadm version: %w", err)
	}
	for _, phase := range []string{"certs", "kubeconfig"} {
		err := h.run(ctx, d.bin("kubeadm"), "init", "phase", phase, "all",
			"--apiserver-advertise-address="+hostIP, "--kubernetes-version="+strings.TrimSpace(string(version)))
		if err != nil {
			return err
		}
	}
	return nil
}

// start launches each program as soon as what it needs is there. Any sooner, it
// would lose time to its own back-off.
func (d stockDir) start(ctx context.Context, h *host) error {
	var both errgroup.Group
	both.Go(func() error { return d.startRuntime(ctx, h) })
	both.Go(func() error { return d.startAPIServer(ctx, h) })
	if err := both.Wait(); err != nil {
		return err
	}
	client, err := h.connect(ctx, stockAdmin)
	if err != nil {
		return err
	}
	err = errors.Join(
		// kubeadm would give each controller an account, which takes seconds longer.
		h.launch(d.bin("kube-controller-manager"),
			"--kubeconfig="+stockAdmin,
			"--service-account-private-key-file="+stockPKI+"sa.key",
			"--root-ca-file="+stockPKI+"ca.crt"),
		h.launch(d.bin("kube-scheduler"), "--kubeconfig="+stockConfig+"scheduler.conf"),
		h.launch(d.bin("kubelet"), "--kubeconfig="+stockConfig+"kubelet.conf", "--config="+stockConfig+"kubelet.yaml"),
		poll(ctx, "the node", func() error {
			_, err := client.CoreV1().Nodes().Get(ctx, hostName, metav1.GetOptions{})
			return err
		}),
	)
	if err != nil {
		return err
	}
	return h.launch(d.bin("kube-proxy"), "--kubeconfig="+stockAdmin, "--oom-score-adj=0",
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
}

func (d stockDir) startRuntime(ctx context.Context, h *host) error {
	if err := launchAndDial(ctx, h, "unix", containerdSocket, d.bin("containerd")); err != nil {
		return err
	}
	for _, archive := range []string{"/pause.tar", "/web.tar"} {
		if err := h.run(ctx, d.bin("ctr"), "--namespace=k8s.io", "images", "import", stockImages+archive); err != nil {
			return err
		}
	}
	return nil
}

func (d stockDir) startAPIServer(ctx context.Context, h *host) error {
	if err := launchAndDial(ctx, h, "tcp", "127.0.0.1:2379", d.bin("etcd"), "--data-dir=/var/lib/etcd"); err != nil {
		return err
	}
	return h.launch(d.bin("kube-apiserver"),
		"--etcd-servers=http://127.0.0.1:2379",
		"--service-cluster-ip-range="+stockServiceCIDR,
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--client-ca-file="+stockPKI+"ca.crt",
		"--tls-cert-file="+stockPKI+"apiserver.crt",
		"--tls-private-key-file="+stockPKI+"apiserver.key",
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file="+stockPKI+"sa.pub",
		"--service-account-signing-key-file="+stockPKI+"sa.key")
}

// launchAndDial launches a program and waits until it listens.
func launchAndDial(ctx context.Context, h *host, network, address, program string, args ...string) error {
	if err := h.launch(program, args...); err != nil {
		return err
	}
	return poll(ctx, program, func() error {
		conn, err := h.DialContext(ctx, network, address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
