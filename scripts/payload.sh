#!/bin/sh
# Builds the helper programs from source into .cache/payload, and compresses
# them into embed/payload/files, from where the binary embeds them. Given an
# architecture, it builds a release's payload in .cache/release/ARCH instead.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

built=.cache/payload
packed=embed/payload/files
level=12
crictl_level=
if [ $# -gt 0 ]; then
	. scripts/arch.sh
	use_arch "$1"
	scripts/seccomp.sh "$1"
	[ -n "${SKERRY_QUICK:-}" ] || level=19
	# x86 code packs worst. So that amd64's download is small enough, zstd only frames
	# crictl there, and xz finds most of it again in the main program.
	[ "$1" != amd64 ] || [ -n "${SKERRY_QUICK:-}" ] || crictl_level=-fast=100000
	built=$work/payload
	packed=$work/files-$level$crictl_level
	mkdir -p "$packed"
	ln -sfn "${packed##*/}" "$work/files"
	# Not through pkg-config, whose answer Go would cache for other checkouts too.
	export PKG_CONFIG=true CGO_CFLAGS="-O2 '-I$work/seccomp/usr/include'" \
		CGO_LDFLAGS="'-L$work/seccomp/usr/lib/$triplet' -lseccomp"
fi

plugins=github.com/containernetworking/plugins/plugins
containerd=github.com/containerd/containerd/v2
runc=github.com/opencontainers/runc

version() { go list -m -f '{{.Version}}' "$1"; }

mkdir -p "$built"
go build -o "$built/" -ldflags "-s -w
	-X $containerd/version.Version=$(version $containerd)
	-X sigs.k8s.io/cri-tools/pkg/version.Version=$(version sigs.k8s.io/cri-tools)" \
	./cmd/containerd-shim-runc-v2 sigs.k8s.io/cri-tools/cmd/crictl \
	$plugins/main/bridge $plugins/meta/portmap ./cmd/skerry-ipam

# runc needs C to enter namespaces and to use libseccomp. Its build ID would
# depend on the folder that the library is in.
CGO_ENABLED=1 go build -o "$built/" -tags seccomp,netgo,osusergo,urfave_cli_no_docs,runc_nocriu \
	-ldflags '-s -w -buildid= -linkmode external -extldflags -static' $runc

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
	for program; do
		effort=$level
		[ "$program" != crictl ] || effort=${crictl_level:-$level}
		zstd -q "-$effort" -T0 -o "$packed/$program.zst" "$built/$program"
	done
	cp "$built.sums" "$packed/SHA256SUMS"
fi
zstd -q -f "-$level" -o "$packed/gateway-api.yaml.zst" "$built/gateway-api.yaml"
