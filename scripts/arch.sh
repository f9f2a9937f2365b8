# shellcheck shell=sh
# The architectures of a release. Source this file.

# use_arch ARCH points Go and the C compiler at an architecture, and sets
# debian_arch, triplet, and work, the folder for what is built for it.
# shellcheck disable=SC2034 # the callers use them
use_arch() {
	case $1 in
	amd64) GOARCH=amd64 debian_arch=amd64 triplet=x86_64-linux-gnu ;;
	arm64) GOARCH=arm64 debian_arch=arm64 triplet=aarch64-linux-gnu ;;
	armv7) GOARCH=arm debian_arch=armhf triplet=arm-linux-gnueabihf ;;
	*)
		echo "Skerry is not built for '$1': use amd64, arm64 or armv7." >&2
		exit 2
		;;
	esac
	# The levels are named so that the builder's own Go settings cannot raise them.
	export GOOS=linux GOARCH GOAMD64=v1 GOARM64=v8.0 GOARM=7 CC="$triplet-gcc"
	work=$PWD/.cache/release/$1
}
