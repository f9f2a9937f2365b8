apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: beacons.tools.test}
spec:
  group: tools.test
  scope: Namespaced
  names: {kind: Beacon, plural: beacons}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            color: {type: string}
            status: &status {type: object, properties: {keeper: {type: string}}}
    - name: v2
      served: true
      storage: false
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            light: {type: string}
            status: *status
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {namespace: $NAMESPACE, name: operator, path: /convert}
        caBundle: $CHAIN
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: beacons}
webhooks:
  - name: beacons.tools.test
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: [{apiGroups: [tools.test], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [beacons]}]
    clientConfig:
      service: {namespace: $NAMESPACE, name: operator, path: /mutate-tools-test-v1-beacon}
      caBundle: $CHAIN
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: beacons}
webhooks:
  - name: beacons.tools.test
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: [{apiGroups: [tools.test], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [beacons]}]
    clientConfig:
      service: {namespace: $NAMESPACE, name: operator, path: /validate-tools-test-v1-beacon}
      caBundle: $CHAIN
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: operator}
rules:
  - {apiGroups: [tools.test], resources: [beacons, beacons/status, beacons/finalizers], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [configmaps, events], verbs: [get, list, watch, create, update, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator}
subjects: [{kind: ServiceAccount, namespace: $NAMESPACE, name: default}]
---
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {tls.crt: $CHAIN, tls.key: $KEY}
---
apiVersion: v1
kind: Service
metadata: {name: operator}
spec:
  selector: {app: operator}
  ports: [{port: 443, targetPort: 9443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  replicas: 2
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      containers:
        - name: operator
          image: images.test/extensions:v1
          args: [operator]
          readinessProbe: {tcpSocket: {port: 9443}, periodSeconds: 2}
          volumeMounts: [{name: tls, mountPath: /tls}]
      volumes: [{name: tls, secret: {secretName: tls}}]
