apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: discover}
rules: [{apiGroups: [""], resources: [nodes, services, endpoints, pods], verbs: [list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: discover}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: discover}
subjects: [{kind: ServiceAccount, namespace: $NAMESPACE, name: prometheus}]
---
apiVersion: v1
kind: Pod
metadata: {name: prometheus}
spec:
  serviceAccountName: prometheus
  containers:
    - name: prometheus
      image: images.test/prometheus:v1
      args: [--config.file=/etc/prometheus/prometheus.yml]
      ports: [{name: metrics, containerPort: 9090}]
      volumeMounts: [{name: config, mountPath: /etc/prometheus}]
  volumes: [{name: config, configMap: {name: prometheus}}]
