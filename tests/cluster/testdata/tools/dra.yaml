apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: test}
spec:
  selectors: [{cel: {expression: device.driver == "test-driver.cdi.k8s.io"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: device}
spec:
  spec:
    devices:
      requests: [{name: one, exactly: {deviceClassName: test}}]
      config: [{opaque: {driver: test-driver.cdi.k8s.io, parameters: {mode: fast}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: driver}
spec:
  serviceAccountName: dra-kubelet-plugin-service-account
  containers:
    - name: driver
      image: images.test/test-driver:v1
      args: [kubelet-plugin, --node-name=edge, --num-devices=1]
      volumeMounts:
        - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
        - {name: socket, mountPath: /var/lib/kubelet/plugins/test-driver.cdi.k8s.io}
        - {name: cdi, mountPath: /var/run/cdi}
  volumes:
    - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
    - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/test-driver.cdi.k8s.io, type: DirectoryOrCreate}}
    - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
