version: "2"

linters:
  default: standard
  disable:
    - govet # scripts/lint.sh runs `go vet` itself
  enable:
    - copyloopvar
    - depguard
    - gocheckcompilerdirectives
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars

  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        upstream:
          files: ["!${config-path}/embed/**"]
          deny:
            - pkg: k8s.io/kubernetes/
              desc: only embed/ imports Kubernetes itself, so that the rest builds in seconds
            - pkg: github.com/containerd/containerd/v2/cmd/containerd/
              desc: only embed/ imports containerd's daemon
            - pkg: github.com/containerd/containerd/v2/plugins/
              desc: only embed/ imports containerd's daemon
        embed:
          files:
            - "!${config-path}/cmd/**"
            - "!${config-path}/embed/**"
            - "!${config-path}/server/*.go"
            - "!${config-path}/agent/*.go"
          deny:
            - pkg: skerry/embed
              desc: only cmd/ and the root packages of server/ and agent/ import embed/
        server:
          files: ["${config-path}/server/**"]
          deny:
            - pkg: skerry/agent
              desc: the roles never import each other; share a package under internal/
        agent:
          files: ["${config-path}/agent/**"]
          deny:
            - pkg: skerry/server
              desc: the roles never import each other; share a package under internal/

  exclusions:
    rules:
      # Code that writes checks Close or Sync where it matters; the rest only releases.
      - linters: [errcheck]
        text: 'Error return value of `(.*\.)?Close` is not checked'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
