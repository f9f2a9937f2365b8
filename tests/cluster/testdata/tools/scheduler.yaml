apiVersion: v1
kind: ConfigMap
metadata: {name: scheduler}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: false}
    profiles: [{schedulerName: second}]
---
apiVersion: v1
kind: Pod
metadata: {name: scheduler}
spec:
  containers:
    - name: scheduler
      image: images.test/kube-scheduler:v1
      args: [--config=/config/config.yaml, --secure-port=0]
      volumeMounts: [{name: config, mountPath: /config}]
  volumes: [{name: config, configMap: {name: scheduler}}]
