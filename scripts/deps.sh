#!/bin/sh
# Installs the system packages that are missing for the named groups: build, run,
# test, lint, release, release-check, vm, and an architecture for its C compiler. It
# prints nothing when there is nothing to do.
set -eu
# shellcheck source=scripts/arch.sh
. "$(dirname "$0")/arch.sh"
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

usage() {
	echo "usage: $0 build|run|test|lint|release|release-check|vm|amd64|arm64|armv7..." >&2
	exit 2
}

missing=

# need PACKAGE TEST... notes the Debian package unless the test succeeds. Testing
# for the thing itself works on any distribution.
need() {
	package=$1
	shift
	case "$missing " in *" $package "*) return ;; esac
	"$@" >/dev/null 2>&1 || missing="$missing $package"
}

# Given a library that it cannot find, gcc prints the bare name.
static_library() { [ -f "$("${2:-gcc}" -print-file-name="$1")" ]; }

static_busybox() { command -v busybox && ! ldd "$(command -v busybox)"; }

need_group() {
	case $1 in
	build)
		need make command -v make
		need git command -v git
		need gcc command -v gcc
		need libc6-dev static_library libc.a
		need libseccomp-dev static_library libseccomp.a
		need pkg-config command -v pkg-config
		need zstd command -v zstd
		;;
	run)
		need nftables command -v nft
		need util-linux command -v nsenter
		need mount command -v mount
		need iproute2 command -v ip
		;;
	test)
		need_group build
		need_group run
		need e2fsprogs command -v mkfs.ext4
		need iptables command -v iptables
		need crun command -v crun
		need busybox-static static_busybox
		need curl command -v curl
		need openssl command -v openssl
		need xz-utils command -v xz
		;;
	lint)
		need shellcheck command -v shellcheck
		;;
	release)
		need_group build
		need xz-utils command -v xz
		;;
	release-check)
		need openssl command -v openssl
		need rpm command -v rpm
		need cpio command -v cpio
		need qemu-user-static command -v qemu-aarch64-static
		;;
	vm)
		need qemu-system-x86 command -v qemu-system-x86_64
		need qemu-system-arm command -v qemu-system-arm
		need mmdebstrap command -v mmdebstrap
		need debian-archive-keyring test -f /usr/share/keyrings/debian-archive-keyring.gpg
		need kmod command -v depmod
		need cpio command -v cpio
		need e2fsprogs command -v mkfs.ext4
		;;
	amd64 | arm64 | armv7)
		use_arch "$1"
		# The machine's own compiler is in the build group.
		[ "$debian_arch" != "$(dpkg --print-architecture 2>/dev/null)" ] || return 0
		need "gcc-$(echo "$triplet" | tr _ -)" command -v "$CC"
		need "libc6-dev-$debian_arch-cross" static_library libc.a "$CC"
		;;
	*) usage ;;
	esac
}

as_root() {
	if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# None of these packages starts a service: Debian and Ubuntu ship nftables.service
# disabled. Recommended packages might, and needrestart would restart others.
apt_get() {
	as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
		apt-get -q -y -o DPkg::Lock::Timeout=120 --no-install-recommends "$@" >&2
}

[ $# -gt 0 ] || usage
for group; do need_group "$group"; done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "Install this distribution's equivalents of these Debian packages, then try again:$missing" >&2
	case $missing in *-dev*) echo "The -dev packages stand for headers and static (.a) libraries." >&2 ;; esac
	exit 1
fi
if [ "$(id -u)" -ne 0 ] && ! command -v sudo >/dev/null; then
	echo "As root, run this and try again: apt-get install$missing" >&2
	exit 1
fi

echo "Installing:$missing" >&2
apt_get update || echo "Some package lists could not be refreshed; trying with the rest." >&2
# shellcheck disable=SC2086 # one word for each package
apt_get install $missing
