# shellcheck shell=sh
# The one set of Go flags for building, testing and linting. Source this file.
# Any other set is another cold build of Kubernetes.
export CGO_ENABLED=0
export GOFLAGS='-buildvcs=false -trimpath -gcflags=all=-dwarf=false -tags=grpcnotrace,urfave_cli_no_docs,no_rdt'
