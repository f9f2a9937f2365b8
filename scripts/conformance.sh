#!/bin/sh
# Builds upstream's e2e tests in .cache/conformance/bin, with the programs of the
# stand-in images. Given "slice", it builds only what CI's few tests need.
set -eu
cd "$(dirname "$0")/.."
work=.cache/conformance
. scripts/suiteenv.sh

version=$(version k8s.io/kubernetes)
minor=${version#v1.}
stamp=k8s.io/component-base/version
echo "Building the e2e tests of Kubernetes $version"
go test -c -vet=off -o "$work/bin/e2e.test" \
	-ldflags "-s -w -X $stamp.gitVersion=$version -X $stamp.gitMajor=1 -X $stamp.gitMinor=${minor%%.*}" \
	k8s.io/kubernetes/test/e2e

build ginkgo github.com/onsi/ginkgo/v2/ginkgo

source=$(folder k8s.io/kubernetes)
ln -sfn "$source" "$work/source"
build_pause
[ "${1:-}" != slice ] && [ "${SKERRY_IMAGES:-}" != official ] || exit 0

echo "Building the programs of the stand-in images"
build agnhost k8s.io/kubernetes/test/images/agnhost "-X main.Version=$(cat "$source/test/images/agnhost/VERSION")"
build coredns ./tests/standin/testdata/coredns
build etcd go.etcd.io/etcd/server/v3
build nnp k8s.io/kubernetes/test/images/nonewprivs
build sample-apiserver k8s.io/sample-apiserver
scripts/debs.sh conformance bash bind9-dnsutils busybox curl iproute2 libc-bin netcat-openbsd nginx socat
