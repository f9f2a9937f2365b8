apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: skerry
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
spec: {controller: skerry.internal/ingress}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: traefik}
spec: {controller: skerry.internal/ingress}
