# Events are written to the disk, so a client that floods them wears it out.
# This is twice the rate that a kubelet allows itself, and ten times its burst.
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: EventRateLimit
    configuration:
      apiVersion: eventratelimit.admission.k8s.io/v1alpha1
      kind: Configuration
      limits:
        - {type: User, qps: 100, burst: 1000}
