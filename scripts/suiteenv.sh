# shellcheck shell=sh
# Source this file to build others' suites, and their programs, in $work/bin.
. scripts/goenv.sh
mkdir -p "${work:?}/bin"

# The suites need modules that Skerry does not. They are added to a copy of
# go.mod, which still shares the build cache.
cp go.mod go.sum "$work/"
GOFLAGS="$GOFLAGS -mod=mod -modfile=$work/go.mod"

version() { go list -m -f '{{.Version}}' "$1"; }
folder() { go list -m -f '{{.Dir}}' "$1"; }

# build NAME PACKAGE [LDFLAGS]
build() { go build -ldflags "-s -w ${3:-}" -o "$work/bin/$1" "$2"; }

build_pause() { gcc -Os -static -s -o "$work/bin/pause" "$(folder k8s.io/kubernetes)/build/pause/linux/pause.c"; }
