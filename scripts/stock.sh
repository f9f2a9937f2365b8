#!/bin/sh
# Puts the benchmark's baseline in .cache/stock: conda-forge's Kubernetes and
# etcd, a standalone containerd of the version that Skerry embeds, and host-local.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

stock=$PWD/.cache/stock
packages='kubernetes-server kubernetes-node etcd'

if [ ! -x "$stock/bin/kube-apiserver" ]; then
	if ! command -v micromamba >/dev/null; then
		cat >&2 <<EOF
The benchmark needs stock Kubernetes, and micromamba is not here to install it.
Install micromamba and try again, or use conda:
  conda create -p '$stock' -c conda-forge $packages
EOF
		exit 1
	fi
	# shellcheck disable=SC2086 # one word for each package
	micromamba create --yes --quiet --prefix "$stock" --channel conda-forge $packages
fi

# The ingress's baseline.
[ -x .cache/traefik/bin/traefik ] || micromamba create --yes --quiet --prefix "$PWD/.cache/traefik" --channel conda-forge traefik

# The full containerd needs modules that Skerry does not. They are added to a
# copy of go.mod, which still shares the build cache.
cp go.mod go.sum "$stock/"
containerd=github.com/containerd/containerd/v2
go build -mod=mod -modfile "$stock/go.mod" -o "$stock/bin/" \
	-ldflags "-s -w -X $containerd/version.Version=$(go list -m -f '{{.Version}}' $containerd)" \
	$containerd/cmd/containerd $containerd/cmd/ctr github.com/containernetworking/plugins/plugins/ipam/host-local
