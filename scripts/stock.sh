#!/bin/sh
# Puts the benchmark's baseline in .cache/stock: conda-forge's Kubernetes and
# etcd, a standalone containerd of the version that Skerry embeds, and host-local.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

stock=$PWD/.cache/stock
scripts/conda.sh stock kube-apiserver kubernetes-server kubernetes-node etcd

# The ingress's baseline.
scripts/conda.sh traefik traefik traefik

# The full containerd needs modules that Skerry does not. They are added to a
# copy of go.mod, which still shares the build cache.
cp go.mod go.sum "$stock/"
containerd=github.com/containerd/containerd/v2
go build -mod=mod -modfile "$stock/go.mod" -o "$stock/bin/" \
	-ldflags "-s -w -X $containerd/version.Version=$(go list -m -f '{{.Version}}' $containerd)" \
	$containerd/cmd/containerd $containerd/cmd/ctr github.com/containernetworking/plugins/plugins/ipam/host-local
