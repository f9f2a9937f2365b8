package cluster

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/internal/disk"
	"skerry/tests/harness"
)

func TestFaultsOnlyAPodThatFillsTheDiskIsEvicted(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	h := harness.NewHost(t)
	c := harness.StartCluster(t, h)
	withScratch := func(pod *corev1.Pod) *corev1.Pod {
		pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(0))} // who also gets the blocks that are kept for root
		return pod
	}
	url := podURL(c.RunPod(t, withScratch(harness.Pod("web", "serve"))))
	run := h.Call(t, url)
	expectInPod(t, c, "web", "", "write", "/scratch/file", "kept")

	for _, hog := range []struct{ name, file string }{{"in-empty-dir", "/scratch/all"}, {"in-layer", "/all"}} {
		step(t, hog.name, func(t *testing.T) {
			harness.Eventually(t, "space to be reserved", func() error {
				_, err := os.Stat(h.Path(dataDir + "/reserve"))
				return err
			})
			c.CreatePod(t, withScratch(harness.Pod(hog.name, "fill", hog.file)))
			c.Server.WaitForLog(t, "Evicting pod "+c.Namespace+"/"+hog.name)
			harness.Eventually(t, "the space to be free", func() error { return disk.NeedRoom(h.Path(dataDir), 4<<30) })
			c.WaitForPod(t, hog.name, "to have ended, and say why", func(pod *corev1.Pod) bool {
				return pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == "Evicted" && !harness.IsReady(pod) &&
					slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return strings.Contains(c.Message, "the disk is full") })
			})
			t.Log(c.Kubectl(t, "get", "pods"))
			c.Kubectl(t, "delete", "pod", hog.name)
		})
	}

	step(t, "a disk that something else has filled", func(t *testing.T) {
		fillDisk(t, h)
		time.Sleep(25 * time.Second) // Skerry looks every 20
		if _, full := disk.Full(h.Path(dataDir)); !full {
			t.Error("the disk has not stayed full")
		}
		harness.Must(t, os.Remove(h.Path(filler)))
	})
	step(t, "a critical pod", func(t *testing.T) {
		h.Sync(t)
		pod := withScratch(harness.Pod("critical", "fill", "/scratch/all"))
		pod.Spec.PriorityClassName = "system-cluster-critical"
		harness.Eventually(t, "the API to take writes again", func() error {
			_, err := createConfigMap(t.Context(), c, "again")
			return err
		})
		c.CreatePod(t, pod)
		harness.Eventually(t, "the disk to be full", func() error {
			if _, full := disk.Full(h.Path(dataDir)); !full {
				return errors.New("it has room")
			}
			return nil
		})
		time.Sleep(25 * time.Second)
	})
	if log := c.Server.Log(t); strings.Count(log, "Evicting pod") != 2 {
		t.Errorf("want two evictions:\n%s", log)
	}
	expectSameRun(t, run, h.Call(t, url))
	expectInPod(t, c, "web", "kept", "cat", "/scratch/file")
}
