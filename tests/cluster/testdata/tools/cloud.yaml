apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cloud}
rules:
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cloud}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cloud}
subjects: [{kind: ServiceAccount, namespace: $NAMESPACE, name: default}]
---
apiVersion: v1
kind: Pod
metadata: {name: cloud}
spec:
  hostNetwork: true
  nodeSelector: {kubernetes.io/hostname: rented}
  tolerations: [{key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}]
  containers:
    - name: cloud
      image: images.test/extensions:v1
      args: [cloud, --cloud-provider=fake, --controllers=cloud-node-controller]
      env: [{name: MACHINE, value: rented}, {name: ADDRESS, value: $ADDRESS}]
