# What nodes may read besides the cluster role skerry:node.
apiVersion: v1
kind: Namespace
metadata:
  name: skerry-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "skerry:documents", namespace: skerry-system}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "skerry:documents", namespace: skerry-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "skerry:documents"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "skerry:dns", namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [coredns-custom], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "skerry:dns", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "skerry:dns"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
