package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/agent/internal/cri"
	"skerry/embed/upstream"
	"skerry/internal/disk"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/progress"
	"skerry/internal/supervise"
	"skerry/internal/sweep"
)

// blamePercent is the share of a full disk from which a pod counts as having filled it.
const blamePercent = 20

// criticalPriority is that of system-cluster-critical. The kubelet evicts no such pod either.
const criticalPriority = 2_000_000_000

// guardDisk evicts a pod that has filled the disk of the data directory. The
// kubelet's thresholds would evict pod after pod, whatever had filled it.
func (n *node) guardDisk(ctx context.Context, report func(error)) error {
	report(nil)
	for supervise.Sleep(ctx, 20*time.Second) {
		if size, full := disk.Full(string(n.DataDir)); full {
			n.relieveDisk(ctx, size)
		}
	}
	return nil
}

func (n *node) relieveDisk(ctx context.Context, size int64) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	pod, used := n.largestPod(ctx)
	if pod == nil || used < size/100*blamePercent {
		return
	}
	why := fmt.Sprintf("the disk is full, and this pod's emptyDirs and writable layers hold %s of its %s", progress.Size(used), progress.Size(size))
	log.Warnf("Evicting pod %s/%s: %s", pod.Namespace, pod.Name, why)
	if err := n.evict(ctx, pod, why); err != nil {
		log.Warnf("Cannot evict pod %s/%s: %v", pod.Namespace, pod.Name, err)
	}
}

// largestPod measures for itself: the kubelet shows its figures only to those whom a server vouches for.
func (n *node) largestPod(ctx context.Context) (largest *corev1.Pod, most int64) {
	layers, err := cri.LayerBytes(ctx, runtimeapi.NewRuntimeServiceClient(n.runtime.conn), n.onDataDisk)
	if err != nil {
		log.Debugf("Measuring containers: %v", err)
	}
	for _, pod := range n.hub.Pods() {
		if pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority {
			continue
		}
		if used := disk.Usage(ctx, n.emptyDirs(pod)...) + layers[string(pod.UID)]; used > most {
			largest, most = pod, used
		}
	}
	return largest, most
}

// emptyDirs lists those of a pod that are on the disk of the data directory.
func (n *node) emptyDirs(pod *corev1.Pod) []string {
	root := cmp.Or(upstream.Given(n.Node.KubeletArgs, "root-dir"), paths.Kubelet)
	all := glob(filepath.Join(root, "pods", string(pod.UID)), "volumes/kubernetes.io~empty-dir/*")
	return slices.DeleteFunc(all, func(dir string) bool { return !n.onDataDisk(dir) })
}

func (n *node) onDataDisk(dir string) bool {
	var data, other unix.Stat_t
	return unix.Stat(string(n.DataDir), &data) == nil && unix.Stat(dir, &other) == nil && data.Dev == other.Dev
}

// evict frees nothing until the pod has stopped, for it would take that too.
func (n *node) evict(ctx context.Context, pod *corev1.Pod, why string) error {
	if err := n.markEvicted(ctx, pod, why); err != nil {
		return err
	}
	runtime := runtimeapi.NewRuntimeServiceClient(n.runtime.conn)
	cri.KillContainers(ctx, runtime, string(pod.UID))
	disk.Reserve(n.DataDir.Reserve()).Spend() // the runtime must write in order to remove
	var errs []error
	for _, dir := range n.emptyDirs(pod) {
		errs = append(errs, new(sweep.Sweeper).Remove(dir, "*"))
	}
	for {
		if err := cri.RemoveContainers(ctx, runtime, string(pod.UID)); err == nil || !supervise.Sleep(ctx, time.Second) {
			return errors.Join(append(errs, err)...)
		}
	}
}

// markEvicted keeps the kubelet from starting the pod again, and has its
// controller replace it. The hub holds the status until a server can take it.
func (n *node) markEvicted(ctx context.Context, pod *corev1.Pod, why string) error {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	const reason = "Evicted"
	n.hub.KeepFailed(pod.UID, reason, why)
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": pod.UID},
		"status": corev1.PodStatus{Phase: corev1.PodFailed, Reason: reason, Message: why, Conditions: []corev1.PodCondition{{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonTerminationByKubelet, Message: why, LastTransitionTime: metav1.Now(),
		}}},
	})
	if err == nil {
		_, err = n.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
