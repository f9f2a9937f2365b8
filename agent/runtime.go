package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/distribution/reference"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/agent/internal/cri"
	"skerry/agent/internal/hub"
	"skerry/airgap/images"
	"skerry/airgap/registries"
	"skerry/airgap/upgrade"
	"skerry/embed/containerd"
	"skerry/embed/payload"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/supply"
	"skerry/netplugin"
)

// Where other CNIs and container runtimes keep their CNI files.
const (
	sharedCNIConfigDir = "/etc/cni/net.d"
	sharedCNIBinDir    = "/opt/cni/bin"
)

// runtime is the container runtime: the embedded containerd, or a user's own.
type runtime struct {
	*config.Settings
	payloadDir string
	conn       *grpc.ClientConn // connects on first use

	store     *images.Store // set before haveStore closes
	haveStore chan struct{}
	summary   atomic.Pointer[supply.Summary] // of what the store shares, once there is another node

	// These are nil when no kubelet runs.
	memory  *hub.Hub
	offline func() bool
	depots  []images.Depot
	holders func(reference.Named) (likely, others []images.Node)
	admit   func(ctx context.Context, pod string, ips []netip.Addr) error
}

func newRuntime(s *config.Settings) (r *runtime, err error) {
	r = &runtime{Settings: s, haveStore: make(chan struct{})}
	if r.payloadDir, err = payload.Dir(s.DataDir.Payload()); err != nil {
		return nil, err
	}
	r.conn, err = grpc.NewClient(r.endpoint(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	return r, err
}

func (r *runtime) embedded() bool { return r.Node.RuntimeEndpoint == "" }

func (r *runtime) endpoint() string {
	return cmp.Or(r.Node.RuntimeEndpoint, "unix://"+paths.ContainerdSocket)
}

func (r *runtime) configFile() string {
	return r.DataDir.Join("agent", "etc", "containerd", "config.toml")
}

func (r *runtime) cniConfigDir() string {
	if r.embedded() && r.Cluster.FlannelBackend != "none" {
		return paths.CNIConfig
	}
	return sharedCNIConfigDir
}

func (r *runtime) program(name string) string { return filepath.Join(r.payloadDir, name) }

func (r *runtime) runtimes() []host.Runtime {
	return append(host.Runtimes(), host.Runtime{Name: "runc", Path: r.program(payload.Runc)})
}

// prunePayloads waits out a trial, after which the old release may need its own again.
func (r *runtime) prunePayloads() {
	if _, onTrial, _ := upgrade.Here(); onTrial {
		return
	}
	if err := payload.Prune(r.payloadDir); err != nil {
		log.Debugf("Removing other releases' helper programs: %v", err)
	}
}

// components returns what must work before the kubelet starts.
func (r *runtime) components(cgroups host.Cgroups) ([]supervise.Component, error) {
	if !r.embedded() {
		return []supervise.Component{{Name: "containerd", Run: supervise.Blocking(r.serveExternal), Check: r.checkExternal}}, nil
	}
	mirrors, warnings, err := registries.Load(r.Node.Registries, r.Node.DisableDefaultRegistryEndpoint)
	for _, warning := range warnings {
		log.Warnf("%s", warning)
	}
	if err != nil {
		return nil, err
	}
	if err := r.writeConfig(cgroups); err != nil {
		return nil, err
	}
	return []supervise.Component{
		{Name: "containerd", Run: r.runContainerd},
		{Name: "images", After: []string{"containerd"}, Run: func(ctx context.Context, report func(error)) error {
			return r.runImages(ctx, mirrors, report)
		}},
	}, nil
}

func (r *runtime) writeConfig(cgroups host.Cgroups) error {
	c := cri.Config{
		Root: r.DataDir.Containerd(), State: paths.ContainerdState, Socket: paths.ContainerdSocket,
		Shim:           r.program(payload.Shim),
		Runtimes:       r.runtimes(),
		DefaultRuntime: cmp.Or(r.Node.DefaultRuntime, "runc"),
		SystemdCgroup:  cgroups.Driver == "systemd",
		Restricted:     host.Restricted(),
		Snapshotter:    r.Node.Snapshotter,
		PauseImage:     cmp.Or(r.Node.PauseImage, images.PauseImage),
		NonrootDevices: r.Node.NonrootDevices,
		CNIBinDirs:     []string{r.payloadDir, sharedCNIBinDir},
		CNIConfigDir:   r.cniConfigDir(),
	}
	if r.Cluster.FlannelBackend == "none" {
		slices.Reverse(c.CNIBinDirs) // another CNI's own plugins come first
	}
	if !slices.ContainsFunc(c.Runtimes, func(found host.Runtime) bool { return found.Name == c.DefaultRuntime }) {
		return health.Problemf("install it, or leave out --default-runtime; `skerry doctor` lists the runtimes found",
			"the runtime %q is not installed", c.DefaultRuntime)
	}
	return c.Write(r.configFile())
}

func (r *runtime) runContainerd(ctx context.Context, report func(error)) error {
	if err := payload.Unpack(r.payloadDir); err != nil {
		return err
	}
	if err := cri.Reclaim(ctx, r.DataDir.Containerd(), r.Node.Snapshotter); err != nil {
		log.Debugf("Removing what containerd left half made: %v", err)
	}
	// containerd looks a shim up by name to ask what it supports, and NVIDIA's runtime looks up runc.
	if err := os.Setenv("PATH", r.payloadDir+":"+os.Getenv("PATH")); err != nil {
		return err
	}
	// A shim writes a file for each exec there, or else in /tmp, whose disk may be full.
	if err := os.Setenv("XDG_RUNTIME_DIR", paths.ContainerdState); err != nil {
		return err
	}
	interceptor := cri.Interceptor{Pull: r.pull, Refresh: r.refresh, Runtime: runtimeapi.NewRuntimeServiceClient(r.conn), Admit: r.admit, Times: new(cri.Times), Commit: func() {
		if r.memory != nil {
			_ = r.memory.Flush() // the hub reports a failure, which must not stop pods
		}
	}}
	if r.Node.PauseImage == "" {
		interceptor.PauseProfile = paths.Run + "/agent/pause-seccomp.json"
		if err := cri.WritePauseProfile(interceptor.PauseProfile); err != nil {
			return err
		}
	}
	if !r.Node.ShimPerPod {
		// A new release's pods start a new shim.
		interceptor.ShimGroup = "skerry-" + filepath.Base(r.payloadDir)
	}
	return containerd.Run(ctx, containerd.Options{
		ConfigFile: r.configFile(), Socket: paths.ContainerdSocket,
		Intercept: interceptor.Intercept,
		Ready: func() {
			go cri.DiscardEvents(ctx, interceptor.Runtime)
			report(nil)
		},
	})
}

func (r *runtime) runImages(ctx context.Context, mirrors *registries.Config, report func(error)) error {
	daemon, err := client.New(paths.ContainerdSocket, client.WithDefaultNamespace("k8s.io"))
	if err != nil {
		return err
	}
	defer daemon.Close()
	r.store = images.New(images.Options{
		Client: daemon, CRI: runtimeapi.NewImageServiceClient(daemon.Conn().(*grpc.ClientConn)),
		Snapshotter: r.Node.Snapshotter, Registries: mirrors,
		Depots: r.depots, Nodes: r.holders, SharePrivate: r.Cluster.EmbeddedRegistry,
	})
	if err := r.store.ReleaseAbandoned(ctx); err != nil {
		log.Debugf("Releasing abandoned containerd leases: %v", err)
	}
	close(r.haveStore)
	if r.Node.PauseImage == "" {
		if err := r.store.EnsurePause(ctx, r.program(payload.Pause)); err != nil {
			return err
		}
	}
	go func() {
		if err := r.store.Collect(ctx); err != nil {
			log.Debugf("Collecting containerd's garbage: %v", err)
		}
		for r.prunePayloads(); supervise.Sleep(ctx, time.Hour); r.prunePayloads() {
			if err := r.store.UnpinUnlisted(ctx); err != nil {
				log.Debugf("Unpinning images: %v", err)
			}
		}
	}()
	return r.store.Watch(ctx, r.DataDir.Images(), func(err error) { report(health.Warning(err)) })
}

// serveExternal offers our CNI plugins to a user's own runtime.
func (r *runtime) serveExternal(ctx context.Context) error {
	if r.Cluster.FlannelBackend != "none" {
		if err := errors.Join(payload.Unpack(r.payloadDir), os.MkdirAll(sharedCNIBinDir, 0o755)); err != nil {
			return err
		}
		r.prunePayloads()
		for _, name := range netplugin.CNIPlugins() {
			link := filepath.Join(sharedCNIBinDir, name)
			if _, err := os.Stat(link); errors.Is(err, fs.ErrNotExist) {
				_ = os.Remove(link) // it may point into a payload that is gone
				if err := os.Symlink(r.program(name), link); err != nil {
					return err
				}
			}
		}
	}
	<-ctx.Done()
	return nil
}

func (r *runtime) checkExternal(ctx context.Context) error {
	if _, err := runtimeapi.NewRuntimeServiceClient(r.conn).Version(ctx, &runtimeapi.VersionRequest{}); err != nil {
		return health.Problemf("start it, or correct --container-runtime-endpoint", "no container runtime answers at %s", r.endpoint())
	}
	return nil
}

func (r *runtime) networkReady(ctx context.Context) bool {
	status, err := runtimeapi.NewRuntimeServiceClient(r.conn).Status(ctx, &runtimeapi.StatusRequest{})
	return err == nil && slices.ContainsFunc(status.GetStatus().GetConditions(), func(c *runtimeapi.RuntimeCondition) bool {
		return c.Type == runtimeapi.NetworkReady && c.Status
	})
}

func (r *runtime) stopPods(ctx context.Context, match func(*cri.Sandbox) bool) error {
	return cri.StopPods(ctx, runtimeapi.NewRuntimeServiceClient(r.conn), match)
}
