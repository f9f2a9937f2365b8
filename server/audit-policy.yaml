# The first rule that matches decides. Bodies are recorded only for changes to
# who may do what, since any other object can hold a secret.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  - level: None
    nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", /metrics, /version, "/api", "/api/*", "/apis", "/apis/*", "/openapi/*"]
  # Heartbeats and their like would wear out the disk, and bury the rest.
  - level: None
    resources:
      - {group: coordination.k8s.io, resources: [leases]}
      - {group: "", resources: [events]}
      - {group: events.k8s.io, resources: [events]}
  - level: None
    users: [system:apiserver, system:skerry, system:kube-controller-manager, system:kube-scheduler]
    verbs: [get, list, watch]
  - level: Metadata
    resources:
      - {group: "", resources: [secrets, serviceaccounts/token]}
  - level: None
    userGroups: [system:nodes, system:serviceaccounts:kube-system]
    verbs: [get, list, watch]
    resources:
      - {group: "", resources: [nodes, pods, services, namespaces, configmaps, serviceaccounts]}
      - {group: discovery.k8s.io}
      - {group: storage.k8s.io}
      - {group: node.k8s.io}
      - {group: networking.k8s.io}
      - {group: resource.k8s.io}
  - level: Request
    verbs: [create, update, patch, delete, deletecollection]
    resources:
      - {group: rbac.authorization.k8s.io}
      - {group: admissionregistration.k8s.io}
  - level: Metadata
