#!/bin/sh
# Runs tests/vm, after building its guests and a release for them in .cache/vm.
# SKERRY_ARCH chooses architectures, and TESTFLAGS is for `go test`.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh
. scripts/arch.sh
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

export SKERRY_ARCH="${SKERRY_ARCH:-amd64 arm64 armv7}"
sudo=
[ "$(id -u)" -eq 0 ] || sudo='sudo -E'

scripts/deps.sh vm
mkdir -p .cache/vm
SKERRY_QUICK=1 scripts/release.sh for-vm
for arch in $SKERRY_ARCH; do
	(use_arch "$arch" && go build -ldflags '-s -w' -o ".cache/vm/$arch/workload" ./tests/workload)
	$sudo scripts/vm-images.sh "$arch"
done

# Through eval, so that TESTFLAGS may hold quotes, as it may for `make test`.
export SKERRY_SUITE=vm SKERRY_PATIENCE="${SKERRY_PATIENCE:-30m}"
eval "go test -v -count=1 -timeout 4h ${TESTFLAGS:-} ./tests/vm"
