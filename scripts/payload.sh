#!/bin/sh
# Builds the helper programs from source into .cache/payload, and compresses
# them into embed/payload/files, from where the binary embeds them.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

built=.cache/payload
packed=embed/payload/files
plugins=github.com/containernetworking/plugins/plugins
containerd=github.com/containerd/containerd/v2
runc=github.com/opencontainers/runc

version() { go list -m -f '{{.Version}}' "$1"; }

mkdir -p "$built"
go build -o "$built/" -ldflags "-s -w
	-X $containerd/version.Version=$(version $containerd)
	-X sigs.k8s.io/cri-tools/pkg/version.Version=$(version sigs.k8s.io/cri-tools)" \
	$containerd/cmd/containerd-shim-runc-v2 sigs.k8s.io/cri-tools/cmd/crictl \
	$plugins/main/bridge $plugins/meta/portmap ./cmd/skerry-ipam

# runc needs C to enter namespaces and to use libseccomp.
CGO_ENABLED=1 go build -o "$built/" -tags seccomp,netgo,osusergo,urfave_cli_no_docs,runc_nocriu \
	-ldflags '-s -w -linkmode external -extldflags -static' $runc

# Upstream's own pause program: in C, it costs a pod some 40 KiB.
go mod download k8s.io/kubernetes
pause=$(go list -m -f '{{.Dir}}' k8s.io/kubernetes)/build/pause/linux/pause.c
${CC:-gcc} -Os -s -static -o "$built/pause" "$pause"

# The definitions of those Gateway API resources that Skerry serves.
go mod download sigs.k8s.io/gateway-api
crds=$(go list -m -f '{{.Dir}}' sigs.k8s.io/gateway-api)/config/crd/standard
for resource in gatewayclasses gateways httproutes grpcroutes referencegrants; do
	echo ---
	cat "$crds/gateway.networking.k8s.io_$resource.yaml"
done >"$built/gateway-api.yaml"

set -- bridge containerd-shim-runc-v2 crictl pause portmap runc skerry-ipam
(cd "$built" && sha256sum "$@") >"$built.sums"
if ! cmp -s "$built.sums" "$packed/SHA256SUMS"; then
	rm -f "$packed"/*
	(cd "$built" && zstd -q -12 -T0 --output-dir-flat "$OLDPWD/$packed" "$@")
	cp "$built.sums" "$packed/SHA256SUMS"
fi
zstd -q -f -12 -o "$packed/gateway-api.yaml.zst" "$built/gateway-api.yaml"
