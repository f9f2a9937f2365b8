#!/bin/sh
# Links bin/skerry, stamped with its own and upstream's versions. Given an
# architecture, it links .cache/release/ARCH/skerry with that one's payload instead.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh
. scripts/stamps.sh

version() { go list -m -f '{{.Version}}' "$1"; }

kubernetes=$(version k8s.io/kubernetes)
minor=${kubernetes#v1.}

# Go's runtime settings, which $GODEBUG overrides and //go:debug cannot name. Heap
# profiles, huge pages and large first stacks each cost a process megabytes.
godebug=$(go list -find -f '{{with .DefaultGODEBUG}}{{.}},{{end}}' ./cmd/skerry)memprofilerate=0,disablethp=1,adaptivestackstart=0

ldflags="-s -w
	-X runtime.godebugDefault=$godebug
	-X skerry/internal/version.stamp=skerry-release{$release}
	-X skerry/internal/version.commit=$commit
	-X skerry/internal/version.epoch=$epoch
	-X skerry/internal/version.releaseKey=${SKERRY_RELEASE_PUBLIC_KEY:-}
	-X skerry/internal/version.downloadURL=$download_url
	-X github.com/containerd/containerd/v2/version.Version=$(version github.com/containerd/containerd/v2)"
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	ldflags="$ldflags
	-X $package.gitVersion=$kubernetes+skerry.${release#v}
	-X $package.gitMajor=1 -X $package.gitMinor=${minor%%.*}
	-X $package.gitCommit=$commit -X $package.gitTreeState=clean
	-X $package.buildDate=$(date -u -d "@$epoch" +%Y-%m-%dT%H:%M:%SZ)"
done

if [ $# -eq 0 ]; then
	echo "Building bin/skerry (the first build compiles Kubernetes and takes some minutes)"
	exec go build -ldflags "$ldflags" -o bin/skerry ./cmd/skerry
fi

. scripts/arch.sh
use_arch "$1"

# The overlay shows Go this architecture's payload in place of the machine's own.
for file in embed/payload/files/* "$work"/files/*; do
	[ ! -f "$file" ] || basename "$file"
done | sort -u | while read -r name; do
	ours=.cache/release/$1/files/$name
	[ -f "$ours" ] || ours=
	printf '"embed/payload/files/%s": "%s"\n' "$name" "$ours"
done | paste -s -d , | sed 's/.*/{"Replace": {&}}/' >"$work/overlay.json"

echo "Building Skerry for $1 (the first build compiles Kubernetes and takes some minutes)"
go build -overlay "$work/overlay.json" -ldflags "$ldflags" -o "$work/skerry" ./cmd/skerry
