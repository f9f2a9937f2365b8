package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/internal/nshost"
	"skerry/internal/ociimage"
	"skerry/tests/harness"
)

const (
	hostName = "bench"
	gateway  = "192.0.2.1"
	hostIP   = "192.0.2.2"

	pauseImage = "images.test/pause:1"
)

// payload holds the runc, shim, CNI plugins and pause that Skerry embeds.
func payload() string { return absolute(".cache/payload") }

// host is a test host with an uplink and an empty disk. The logs of its
// programs are kept off that disk.
type host struct {
	*nshost.Host
	ip  netip.Addr
	dir string
}

// lan is a network of test hosts.
type lan struct {
	*nshost.Network
	dir   string
	last  netip.Addr
	hosts []*host
}

// withLAN gives f a new network, and removes it and its hosts afterwards.
func withLAN(f func(*lan) error) (err error) {
	dir, err := os.MkdirTemp("/var/tmp", "skerry-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	network, err := nshost.NewNetwork(filepath.Join(dir, "network"))
	if err != nil {
		return err
	}
	l := &lan{Network: network, dir: dir, last: netip.MustParseAddr(gateway)}
	err = f(l)
	for _, h := range slices.Clone(l.hosts) {
		if err != nil {
			err = fmt.Errorf("%w%s", err, h.logTails())
		}
		err = errors.Join(err, l.remove(h))
	}
	return errors.Join(err, network.Remove())
}

// newHost boots a host on the next address. The first gets hostIP.
func (l *lan) newHost(name string, share []string) (*host, error) {
	l.last = l.last.Next()
	made, err := nshost.Create(nshost.Options{
		Dir:       filepath.Join(l.dir, name),
		Name:      name,
		Network:   l.Network,
		Addresses: []netip.Prefix{netip.PrefixFrom(l.last, 24)},
		Gateway:   netip.MustParseAddr(gateway),
		DiskSize:  8 << 30,
		Share:     share,
	})
	if err != nil {
		return nil, err
	}
	h := &host{Host: made, ip: l.last, dir: filepath.Join(l.dir, name+"-files")}
	l.hosts = append(l.hosts, h)
	return h, errors.Join(os.Mkdir(h.dir, 0o700), h.Boot())
}

func (l *lan) remove(h *host) error {
	l.hosts = slices.DeleteFunc(l.hosts, func(other *host) bool { return other == h })
	return h.Remove()
}

// run runs a program to its end.
func (h *host) run(ctx context.Context, program string, args ...string) error {
	if out, err := h.Command(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}

// launch starts a program that runs as long as the host does.
func (h *host) launch(program string, args ...string) error {
	log, err := os.Create(filepath.Join(h.dir, filepath.Base(program)+".log"))
	if err != nil {
		return err
	}
	cmd := h.Command(context.Background(), program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	return errors.Join(cmd.Start(), log.Close())
}

func (h *host) logTails() string {
	var tails string
	files, _ := filepath.Glob(filepath.Join(h.dir, "*.log")) // the pattern is valid
	for _, file := range files {
		text, _ := os.ReadFile(file) // this only adds detail to another error
		lines := strings.Split(string(text), "\n")
		tails += fmt.Sprintf("\n--- %s: %s", h.Name, filepath.Base(file))
		for _, line := range lines[max(0, len(lines)-10):] {
			tails += fmt.Sprintf("\n%.240s", line)
		}
	}
	return tails
}

// sync flushes the host's disk.
func (h *host) sync(ctx context.Context) error { return h.run(ctx, "sync", "--file-system", "/") }

func (h *host) writeFile(path, text string) error {
	return errors.Join(os.MkdirAll(h.Path(filepath.Dir(path)), 0o755), os.WriteFile(h.Path(path), []byte(text), 0o644))
}

func (h *host) addWebImage(dir string) error {
	spec, err := harness.WorkloadSpec("v1")
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(h.Path(dir), 0o755), spec.WriteArchive(h.Path(dir+"/web.tar"), harness.Image))
}

func (h *host) addPauseImage(dir string) error {
	pause, err := os.ReadFile(filepath.Join(payload(), "pause"))
	if err != nil {
		return err
	}
	spec := ociimage.Spec{Files: map[string]ociimage.File{"/pause": {Data: pause}}, Entrypoint: []string{"/pause"}}
	return errors.Join(os.MkdirAll(h.Path(dir), 0o755), spec.WriteArchive(h.Path(dir+"/pause.tar"), pauseImage))
}

// clientConfig makes a client with a connection of its own and no rate limit.
func (h *host) clientConfig(kubeconfig string) (*rest.Config, error) {
	text, err := os.ReadFile(h.Path(kubeconfig))
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(text)
	if err != nil {
		return nil, err
	}
	config.Dial, config.QPS = h.DialContext, -1
	config.ContentType, config.DisableCompression = runtime.ContentTypeProtobuf, true
	return config, nil
}

// connect waits for a kubeconfig, and for its API server to be ready.
func (h *host) connect(ctx context.Context, kubeconfig string) (client *kubernetes.Clientset, err error) {
	err = poll(ctx, "a kubeconfig", func() error {
		config, err := h.clientConfig(kubeconfig)
		if err == nil {
			client, err = kubernetes.NewForConfig(config)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return client, poll(ctx, "the API server", func() error {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

// pollInterval is short beside a start, and long enough not to slow one.
const pollInterval = 50 * time.Millisecond

func poll(ctx context.Context, what string, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		if sleep(ctx, pollInterval) != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// absolute leaves the path alone if the working directory is gone, so that the
// first use reports it.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
