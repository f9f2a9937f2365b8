#!/bin/sh
# Builds the Gateway API's conformance suite, or critest, in .cache/suites/bin,
# with the programs of its stand-in images.
set -eu
cd "$(dirname "$0")/.."
work=.cache/suites
. scripts/suiteenv.sh

suite() {
	echo "Building $2"
	go test -c -vet=off -ldflags '-s -w' -o "$work/bin/$1" "$2"
}

case ${1:-} in
gateway)
	module=sigs.k8s.io/gateway-api/conformance
	go mod edit -require "$module@$(version sigs.k8s.io/gateway-api)"
	suite gateway.test $module
	build echo-basic $module/echo-basic
	build coredns ./tests/standin/testdata/coredns
	;;
cri)
	suite critest sigs.k8s.io/cri-tools/cmd/critest
	ln -sfn "$(folder sigs.k8s.io/cri-tools)" "$work/cri-tools"
	build_pause
	build nonewprivs k8s.io/kubernetes/test/images/nonewprivs
	scripts/debs.sh cri apache2-bin busybox nginx procps util-linux
	;;
*)
	echo "Usage: $0 gateway|cri" >&2
	exit 2
	;;
esac
