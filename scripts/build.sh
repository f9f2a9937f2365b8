#!/bin/sh
# Links bin/skerry, stamped with its own and upstream's versions.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

version() { go list -m -f '{{.Version}}' "$1"; }

release=${SKERRY_VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo v0.0.0-dev)}
commit=$(git rev-parse HEAD 2>/dev/null || echo unknown)
# The commit's time keeps the build reproducible.
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
kubernetes=$(version k8s.io/kubernetes)
minor=${kubernetes#v1.}

ldflags="-s -w
	-X skerry/internal/version.stamp=skerry-release{$release}
	-X skerry/internal/version.commit=$commit
	-X skerry/internal/version.epoch=$epoch
	-X github.com/containerd/containerd/v2/version.Version=$(version github.com/containerd/containerd/v2)"
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	ldflags="$ldflags
	-X $package.gitVersion=$kubernetes+skerry.${release#v}
	-X $package.gitMajor=1 -X $package.gitMinor=${minor%%.*}
	-X $package.gitCommit=$commit -X $package.gitTreeState=clean
	-X $package.buildDate=$(date -u -d "@$epoch" +%Y-%m-%dT%H:%M:%SZ)"
done

echo "Building bin/skerry (the first build compiles Kubernetes and takes some minutes)"
go build -ldflags "$ldflags" -o bin/skerry ./cmd/skerry
