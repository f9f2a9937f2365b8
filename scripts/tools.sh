#!/bin/sh
# Puts the programs that `make test-tools` runs in .cache/tools, and helm in .cache/helm.
set -eu
cd "$(dirname "$0")/.."

provisioner=github.com/kubernetes-csi/external-provisioner/v6
provisioner_version=v6.4.1

scripts/conda.sh helm helm kubernetes-helm
scripts/conda.sh tools prometheus kubernetes-client prometheus

work=.cache/tools
. scripts/suiteenv.sh
copy_from() { install -m 644 "$(folder "$1")/$2" "$work/$3"; }

echo "Building the operator, the drivers and the scheduler"
build extensions ./tests/cluster/testdata/extensions
build kube-scheduler k8s.io/kubernetes/cmd/kube-scheduler
build test-driver k8s.io/kubernetes/test/e2e/dra/test-driver
copy_from k8s.io/kubernetes test/e2e/dra/test-driver/deploy/example/plugin-permissions.yaml dra-rbac.yaml

# The provisioner asks for newer versions of modules that Skerry has, which would
# mean a cold build of client-go. Go ignores a request for an excluded version.
go mod edit -require "$provisioner@$provisioner_version"
newer=$(go mod graph | awk '
	FILENAME == "go.mod" { if ($2 ~ /^v[0-9]/) ours[$1] = $2; next }
	$1 ~ /kubernetes-csi|sig-storage/ { split($2, m, "@"); if (m[1] in ours && m[2] != ours[m[1]]) print "-exclude=" $2 }
' go.mod -)
cp go.mod "$work/"
# shellcheck disable=SC2086 # one word for each flag
go mod edit -require "$provisioner@$provisioner_version" $newer
build csi-provisioner "$provisioner/cmd/csi-provisioner"
copy_from "$provisioner" deploy/kubernetes/rbac.yaml provisioner-rbac.yaml
