package cluster

import (
	"errors"
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

const storedApps = `apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: kept}
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Retain
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      nodeSelector: {kubernetes.io/hostname: edge}
      containers:
        - {name: main, image: "%[1]s", args: [serve], volumeMounts: [{name: data, mountPath: /data}, {name: kept, mountPath: /kept}]}
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
    - {metadata: {name: kept}, spec: {storageClassName: kept, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shared, annotations: {volume.kubernetes.io/selected-node: edge}}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: busy}
spec:
  selector: {matchLabels: {app: busy}}
  template:
    metadata: {labels: {app: busy}}
    spec:
      nodeSelector: {kubernetes.io/hostname: edge}
      containers: [{name: main, image: "%[1]s", args: [serve], resources: {requests: {cpu: 20m}, limits: {cpu: 100m}}}]
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: busy}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: busy}, maxReplicas: 2, targetCPUUtilizationPercentage: 100}
`

const csiVolume = `apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: %[1]s}
spec: {attachRequired: false}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: driven}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, csi: {driver: %[1]s, volumeHandle: from-the-driver}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: driven}
spec: {storageClassName: "", volumeName: driven, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
`

func podWithClaim(name, claim string) *corev1.Pod {
	return withVolume(harness.Pod(name, "serve"), "data", corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}})
}

func TestAddonStorageAndMetrics(t *testing.T) {
	harness.Slow(t, "addons")
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	edge := c.LAN.NewHost(t, "edge")
	// As behind NAT, only the tunnel leads to its kubelet.
	edge.Run(t, "nft", "add table inet closed; add chain inet closed input { type filter hook input priority 0; }; add rule inet closed input iifname != lo tcp dport 10250 drop")
	c.AddAgent(t, edge)
	c.Apply(t, fmt.Sprintf(storedApps, harness.Image))
	db := c.WaitForPod(t, "db-0", "to be ready", harness.IsReady)
	volumeOf := func(claim string) (name, folder string) {
		name = c.Kubectl(t, "get", "pvc", claim, "--output=jsonpath={.spec.volumeName}")
		return name, dataDir + "/storage/" + name + "_default_" + claim
	}
	data, dataFolder := volumeOf("data-db-0")
	kept, keptFolder := volumeOf("kept-db-0")
	for _, file := range []string{"/data/note", "/kept/note"} {
		_, err := c.Exec("db-0", "write", file, "precious")
		harness.Must(t, err)
	}

	t.Run("a volume keeps its pods on its node", func(t *testing.T) {
		if pod := c.RunPod(t, podWithClaim("second", "data-db-0")); pod.Spec.NodeName != "edge" || c.Exists(dataFolder) {
			t.Errorf("the pod runs on %s, and the server has the folder: %t", pod.Spec.NodeName, c.Exists(dataFolder))
		}
		expectInPod(t, c, "second", "precious", "cat", "/data/note")
		c.Kubectl(t, "delete", "pod", "second")
	})
	t.Run("a claim that cannot be met gets an Event", func(t *testing.T) {
		awaitKubectl(t, c, "Ask for ReadWriteOnce", "events", "--for=pvc/shared")
	})
	t.Run("a CSI driver", func(t *testing.T) {
		serveCSIDriver(t, c.Host)
		c.Apply(t, fmt.Sprintf(csiVolume, csiDriverName))
		pod := podWithClaim("driven", "driven")
		pod.Spec.NodeName = "server"
		c.RunPod(t, pod)
		expectInPod(t, c, "driven", "from-the-driver", "cat", "/data/id")
	})
	t.Run("load scales a Deployment up", func(t *testing.T) {
		awaitKubectl(t, c, "edge", "top", "node")
		ip := awaitKubectl(t, c, ".", "get", "pod", "--selector=app=busy", "--output=jsonpath={.items[0].status.podIP}")
		expectText(t, c.Kubectl(t, "get", "deployment", "busy", "--output=jsonpath=[{.spec.replicas}]"), "[1]")
		go func() {
			for t.Context().Err() == nil {
				_, _ = edge.Get("http://" + ip + ":8080/bytes/5000000") // only its work matters
			}
		}()
		awaitKubectl(t, c, "[2]", "get", "deployment", "busy", "--output=jsonpath=[{.status.readyReplicas}]")
	})

	edge.Cut(t)
	edge.Sync(t)
	cutPowerAndBoot(t, edge)
	edge.StartAgent(t)
	t.Run("a node that is away does not stall metrics", func(t *testing.T) {
		expectText(t, c.Kubectl(t, "top", "node", "--request-timeout=15s"), "server")
		expectText(t, c.Kubectl(t, "top", "pod", "--request-timeout=15s"), "driven")
	})
	t.Run("data is there after an offline reboot", func(t *testing.T) {
		edge.Call(t, podURL(db))
		expectOnSite(t, edge, "db-0", "precious", "cat", "/data/note")
	})
	t.Run("deletion waits for the node, and stays inside the volume", func(t *testing.T) {
		edge.WriteFile(t, "/var/lib/other/file", "not the volume's", 0o644)
		harness.Must(t, errors.Join(os.Symlink("/var/lib/other", edge.Path(dataFolder+"/link")), os.Mkdir(edge.Path(dataFolder+"/mount"), 0o755)))
		edge.Run(t, "mount", "--bind", "/var/lib/other", dataFolder+"/mount")
		c.Kubectl(t, "delete", "statefulset", "db")
		c.Kubectl(t, "delete", "pod", "db-0", "--force", "--ignore-not-found")
		c.Kubectl(t, "delete", "pvc", "data-db-0", "kept-db-0")
		awaitKubectl(t, c, "Released", "get", "pv", data)
		expectText(t, edge.ReadFile(t, dataFolder+"/note"), "precious")
		// Someone dooms the other volume too, and thinks better of it.
		c.Kubectl(t, "patch", "pv", kept, "--patch", `{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}`)
		awaitKubectl(t, c, kept, "get", "configmaps", "--namespace=skerry-system", "--output=json")
		c.Kubectl(t, "patch", "pv", kept, "--patch", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)

		c.LAN.Heal(t)
		harness.Eventually(t, "the node to refuse the mount", func() error {
			status, err := edge.Status()
			return errors.Join(err, harness.Contains(status.Component("volumes").Cause, "is mounted at"))
		})
		edge.Run(t, "umount", dataFolder+"/mount")
		c.Kubectl(t, "wait", "--for=delete", "pv/"+data, "--timeout=90s")
		if edge.Exists(dataFolder) || !edge.Exists("/var/lib/other/file") {
			t.Errorf("the folder exists: %t; the file outside it: %t", edge.Exists(dataFolder), edge.Exists("/var/lib/other/file"))
		}
		c.Kubectl(t, "delete", "pv", kept, "--timeout=90s")
		expectText(t, edge.ReadFile(t, keptFolder+"/note"), "precious")
	})
}
