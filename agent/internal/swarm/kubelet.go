package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/agent/internal/link"
	"skerry/agent/internal/peers"
	"skerry/internal/version"
)

// Upstream's periods.
const (
	leasePeriod  = 10 * time.Second
	statusPeriod = 5 * time.Minute
)

// kubelet writes what a node with no pods does.
type kubelet struct {
	*agent
	node      *corev1.Node
	lease     *coordinationv1.Lease
	statusDue time.Time
}

func (k *kubelet) beat(ctx context.Context, session *link.Session) error {
	client, err := newClient(session)
	if err == nil && k.node == nil {
		err = k.register(ctx, client)
	}
	for err == nil {
		if time.Now().After(k.statusDue) {
			if err := k.reportReady(ctx, client); err != nil {
				return err
			}
		}
		if err = k.renewLease(ctx, client); err == nil {
			k.renewedIn.Store(session)
			select {
			case <-time.After(leasePeriod):
			case <-session.Done():
				return nil
			case <-ctx.Done():
				return nil
			}
		}
	}
	return err
}

// register makes at once the Node that a real one builds up in a few writes.
func (k *kubelet) register(ctx context.Context, client kubernetes.Interface) error {
	name, address := k.Node.Name, k.Node.IPs[0]
	id := sha256.Sum256([]byte(name))
	room := corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("1Gi"), "ephemeral-storage": resource.MustParse("8Gi"), "pods": resource.MustParse("110")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:   name,
			Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "arm64"},
			Annotations: map[string]string{
				peers.KeyAnnotation:                     fmt.Sprintf("%x", id),
				"flannel.alpha.coreos.com/backend-type": "vxlan",
				"flannel.alpha.coreos.com/backend-data": fmt.Sprintf(`{"VNI":1,"VtepMAC":"02:%s"}`, net.HardwareAddr(id[:5])),
				"flannel.alpha.coreos.com/public-ip":    address.String(),
			},
		},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room, Conditions: conditions(corev1.ConditionFalse),
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.String()}, {Type: corev1.NodeHostName, Address: name}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: kubeletPort}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: fmt.Sprintf("%x", id[:16]), BootID: fmt.Sprintf("%x", id[16:]), KubeletVersion: version.Get().Kubernetes,
				OperatingSystem: "linux", Architecture: "arm64",
			},
		},
	}
	for i := range 10 {
		image := fmt.Sprint("images.test/app-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":v1"}, SizeBytes: 1 << 24,
		})
	}
	node, err := client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		node, err = client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	}
	if err == nil {
		k.node = node
	}
	return err
}

func conditions(ready corev1.ConditionStatus) (all []corev1.NodeCondition) {
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		c := corev1.NodeCondition{Type: kind, Status: corev1.ConditionFalse, LastHeartbeatTime: metav1.Now(), Reason: "Simulated", Message: "no kubelet runs on this node"}
		if kind == corev1.NodeReady {
			c.Status = ready
		}
		all = append(all, c)
	}
	return all
}

func (k *kubelet) reportReady(ctx context.Context, client kubernetes.Interface) error {
	patch, _ := json.Marshal(map[string]any{"status": map[string]any{"conditions": conditions(corev1.ConditionTrue)}}) // API types always marshal
	if _, err := client.CoreV1().Nodes().PatchStatus(ctx, k.node.Name, patch); err != nil {
		return err
	}
	pause := statusPeriod
	if k.statusDue.IsZero() {
		pause = rand.N(statusPeriod) // as if they had not all started at once
	}
	k.statusDue = time.Now().Add(pause)
	return nil
}

func (k *kubelet) renewLease(ctx context.Context, client kubernetes.Interface) (err error) {
	leases, lease := client.CoordinationV1().Leases(corev1.NamespaceNodeLease), k.lease
	if k.lease = nil; lease == nil {
		lease, err = leases.Get(ctx, k.node.Name, metav1.GetOptions{})
	}
	now := metav1.NowMicro()
	if apierrors.IsNotFound(err) {
		lease, err = leases.Create(ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: k.node.Name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: k.node.Name, UID: k.node.UID}}},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &k.node.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: &now},
		}, metav1.CreateOptions{})
	} else if err == nil {
		lease.Spec.RenewTime = &now
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		k.lease = lease
	}
	return err
}
