#!/bin/sh
# Writes THIRD_PARTY_NOTICES.md from the modules that are linked into Skerry and
# its payload. With --check it only reports whether the file is up to date.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

case "$*" in
'' | --check) ;;
*)
	echo "usage: $0 [--check]" >&2
	exit 2
	;;
esac

notices=THIRD_PARTY_NOTICES.md
runc=github.com/opencontainers/runc
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A replaced module is named by what replaces it.
format='{{with .Module}}{{if not .Main}}{{with or .Replace .}}{{printf "%s\t%s\t%s\t%s" .Path .Version .Dir $.Dir}}{{end}}{{end}}{{end}}'

# All architectures, so that the file is the same on every machine.
for arch in amd64 arm64 arm; do
	GOOS=linux GOARCH=$arch go list -deps -f "$format" ./cmd/... tool
	GOOS=linux GOARCH=$arch CGO_ENABLED=1 go list -deps -f "$format" -tags seccomp,runc_nocriu "$runc"
done >"$work/packages"
sort -u "$work/packages" | go run ./scripts/notices >"$work/notices"

if [ "$*" != --check ]; then
	cat "$work/notices" >"$notices"
elif ! cmp -s "$work/notices" "$notices"; then
	echo "$notices is out of date: run scripts/notices.sh" >&2
	exit 1
fi
