#!/bin/sh
# Unpacks an architecture's libseccomp-dev into .cache/release/ARCH/seccomp. apt
# gets a state of its own, so this needs no root and adds no architecture to dpkg.
set -eu
cd "$(dirname "$0")/.."
. scripts/arch.sh
use_arch "${1:?usage: $0 ARCH}"

[ ! -d "$work/seccomp" ] || exit 0
if ! command -v apt-get >/dev/null; then
	echo "A release is built on Debian or Ubuntu, for their cross compilers and libseccomp." >&2
	exit 1
fi

state=$work/apt
rm -rf "$state"
mkdir -p "$state/lists/partial"
cd "$state"
: >status
set -- -qq -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state" \
	-o APT::Architecture="$debian_arch" -o APT::Architectures="$debian_arch" \
	-o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none

# Ubuntu keeps ARM in an archive of its own.
# shellcheck source=/dev/null
. /etc/os-release
if [ "$ID" = ubuntu ] && [ "$debian_arch" != amd64 ]; then
	for suite in "$VERSION_CODENAME" "$VERSION_CODENAME-updates"; do
		echo "deb [signed-by=/usr/share/keyrings/ubuntu-archive-keyring.gpg] http://ports.ubuntu.com/ubuntu-ports $suite main"
	done >sources.list
	set -- "$@" -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
fi

apt-get "$@" update || echo "Some package lists could not be refreshed; trying with the rest." >&2
apt-get "$@" download libseccomp-dev
dpkg-deb --extract libseccomp-dev_*.deb seccomp
dpkg-deb --field libseccomp-dev_*.deb Version >seccomp/version
mv seccomp "$work/"
rm -rf "$state"
