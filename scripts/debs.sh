#!/bin/sh
# Unpacks Debian packages, and all that they depend on, in .cache/debs/NAME.
# Nothing is installed on the machine.
set -eu
cd "$(dirname "$0")/.."
[ $# -ge 2 ] || { echo "Usage: $0 NAME PACKAGE..." >&2 && exit 2; }
dir=$PWD/.cache/debs/$1
shift
[ "$(cat "$dir/.packages" 2>/dev/null)" != "$*" ] || exit 0
if ! command -v apt-get >/dev/null; then
	echo "This needs apt-get: run it on Debian or Ubuntu." >&2
	exit 1
fi

echo "Downloading $*" >&2
rm -rf "$dir"
mkdir -p "$dir" "$dir.downloads/partial"
# With no record of what is installed, apt fetches every dependency.
if ! apt-get -qq -y --no-install-recommends --download-only -o Debug::NoLocking=1 \
	-o Dir::State::status=/dev/null -o Dir::Cache::archives="$dir.downloads" install "$@"; then
	echo "Run apt-get update as root, then try again." >&2
	exit 1
fi
for deb in "$dir.downloads"/*.deb; do dpkg-deb --extract "$deb" "$dir"; done
rm -rf "$dir.downloads"
echo "$*" >"$dir/.packages"
