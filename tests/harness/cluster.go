package harness

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Kubeconfig is where a server writes the admin's credentials.
const Kubeconfig = "/etc/skerry/kubeconfig"

// ReadyLine is what a node logs once every component is up.
const ReadyLine = "Skerry is ready"

// Cluster is a server as its admin sees it.
type Cluster struct {
	// Host is the server's host.
	*Host
	Server *Process
	// Config and Client dial into the host.
	Config *rest.Config
	Client kubernetes.Interface
	// Namespace is where Kubectl, Apply and the pod helpers work.
	Namespace string
}

// StartCluster gives the host the workload's images, starts `skerry server` and
// waits until it is ready. Call it again to restart a server that has stopped.
func StartCluster(t testing.TB, h *Host, flags ...string) *Cluster {
	t.Helper()
	h.AddWorkloadImages(t)
	return Connect(t, h, h.Start(t, "skerry", append([]string{"server"}, flags...)...))
}

// Connect waits until a server that the test started is ready for pods.
func Connect(t testing.TB, h *Host, server *Process) *Cluster {
	t.Helper()
	server.WaitForLog(t, ReadyLine)
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(h.ReadFile(t, Kubeconfig)))
	Must(t, err)
	config.Dial, config.QPS, config.Timeout = h.DialContext, -1, Patience
	client, err := kubernetes.NewForConfig(config)
	Must(t, err)
	c := &Cluster{Host: h, Server: server, Config: config, Client: client, Namespace: metav1.NamespaceDefault}
	c.waitForServiceAccount(t)
	return c
}

// InNewNamespace returns the same cluster, working in a namespace of its own.
func (c *Cluster) InNewNamespace(t testing.TB) *Cluster {
	t.Helper()
	namespace, err := c.Client.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	Must(t, err)
	scoped := *c
	scoped.Namespace = namespace.Name
	scoped.waitForServiceAccount(t)
	return &scoped
}

// A namespace refuses pods until it has its service account.
func (c *Cluster) waitForServiceAccount(t testing.TB) {
	t.Helper()
	Eventually(t, "the default service account", func() error {
		_, err := c.Client.CoreV1().ServiceAccounts(c.Namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
}

// Kubectl runs `skerry kubectl`, which must succeed, on the server's host.
func (c *Cluster) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := c.TryKubectl("", args...)
	Must(t, err)
	return out
}

// TryKubectl runs `skerry kubectl` with text on standard input.
func (c *Cluster) TryKubectl(input string, args ...string) (string, error) {
	return c.TryWithInput(input, "skerry", append([]string{"kubectl", "--namespace=" + c.Namespace}, args...)...)
}

// Apply gives YAML to `kubectl apply`.
func (c *Cluster) Apply(t testing.TB, yaml string) {
	t.Helper()
	_, err := c.TryKubectl(yaml, "apply", "--filename=-")
	Must(t, err)
}

// Status is the report of `skerry status`.
type Status struct {
	Healthy    bool
	Components []Component
	Link       Link
	Peers      []Peer
	Datastore  Datastore
	// ExitedZero is whether the command reported success.
	ExitedZero bool `json:"-"`
}

// Component is one line of a Status.
type Component struct{ Name, State, Cause, Fix string }

// Link is the state of a node's connection to its server.
type Link struct {
	Connected     bool
	Server, Cause string
	// Via is the peer that relays, if one does.
	Via   string
	Since time.Time
}

// Peer is another node, as gossip knows it.
type Peer struct {
	Name, Address string
	Alive, Linked bool
	Servers       []string
}

// Status runs `skerry status`. A report of bad health is not an error.
func (h *Host) Status() (Status, error) {
	out, runErr := h.Try("skerry", "status", "-o", "json")
	status := Status{ExitedZero: runErr == nil}
	if err := json.Unmarshal([]byte(out), &status); err != nil {
		return status, errors.Join(err, runErr)
	}
	return status, nil
}

// Component returns the named component, or one with no state.
func (s Status) Component(name string) Component {
	for _, component := range s.Components {
		if component.Name == name {
			return component
		}
	}
	return Component{Name: name}
}
