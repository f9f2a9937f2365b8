apiVersion: v1
kind: Pod
metadata: {name: $POD}
spec:
  resourceClaims: [{name: device, resourceClaimTemplateName: device}]
  containers:
    - name: main
      image: images.test/workload:v1
      resources: {claims: [{name: device}]}
