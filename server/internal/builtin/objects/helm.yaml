apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: helmcharts.helm.cattle.io}
spec:
  group: helm.cattle.io
  scope: Namespaced
  names: {kind: HelmChart, plural: helmcharts, singular: helmchart, shortNames: [hc]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Chart, type: string, jsonPath: .spec.chart}
        - {name: Version, type: string, jsonPath: .status.chartVersion}
        - {name: Revision, type: integer, jsonPath: .status.revision}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A Helm release of the same name.
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                chart: {type: string, description: "A name in repo, or an oci:// or https:// URL."}
                chartContent: {type: string, description: "A chart's .tgz in base64. It wins over chart."}
                repo: {type: string}
                version: {type: string}
                targetNamespace: {type: string}
                createNamespace: {type: boolean}
                takeOwnership: {type: boolean}
                set:
                  type: object
                  description: Values by their paths. They win over all others.
                  x-kubernetes-preserve-unknown-fields: true
                valuesContent: {type: string}
                valuesSecrets:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      keys: {type: array, items: {type: string}}
                      ignoreUpdates: {type: boolean}
                failurePolicy: {type: string, enum: [reinstall, abort]}
                timeout: {type: string, pattern: '^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'}
                backOffLimit: {type: integer, minimum: 0}
                repoCA: {type: string}
                repoCAConfigMap: {type: object, properties: {name: {type: string}}}
                authSecret: {type: object, properties: {name: {type: string}}}
                dockerRegistrySecret: {type: object, properties: {name: {type: string}}}
                authPassCredentials: {type: boolean}
                plainHTTP: {type: boolean}
                insecureSkipTLSVerify: {type: boolean}
                bootstrap: {type: boolean, description: "No effect: a chart needs no pod to be installed."}
                helmVersion: {type: string, description: No effect.}
                jobImage: {type: string, description: No effect.}
                podSecurityContext: {type: object, description: No effect., x-kubernetes-preserve-unknown-fields: true}
                securityContext: {type: object, description: No effect., x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: helmchartconfigs.helm.cattle.io}
spec:
  group: helm.cattle.io
  scope: Namespaced
  names: {kind: HelmChartConfig, plural: helmchartconfigs, singular: helmchartconfig, shortNames: [hcc]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Further values for the HelmChart of the same name.
          properties:
            spec:
              type: object
              properties:
                valuesContent: {type: string}
                valuesSecrets:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      keys: {type: array, items: {type: string}}
                      ignoreUpdates: {type: boolean}
                failurePolicy: {type: string, enum: [reinstall, abort]}
