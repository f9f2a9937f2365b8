apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: mock.tools.test}
spec: {attachRequired: true, podInfoOnMount: true}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: mock}
provisioner: mock.tools.test
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: mock, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: driver}
spec:
  serviceAccountName: csi-provisioner
  containers:
    - name: mock
      image: images.test/extensions:v1
      args: [csi]
      securityContext: {privileged: true}
      volumeMounts: [{name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}]
    - name: provisioner
      image: images.test/csi-provisioner:v1
      args: [--csi-address=/registry/mock.sock]
      volumeMounts: [{name: registry, mountPath: /registry}]
  volumes:
    - {name: kubelet, hostPath: {path: /var/lib/kubelet, type: Directory}}
    - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
