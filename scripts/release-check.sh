#!/bin/sh
# Checks the release in dist/ with other people's tools, runs each of its
# programs, and then builds it again in another folder and compares.
set -eu
cd "$(dirname "$0")/.."
. scripts/stamps.sh
. scripts/arch.sh
scripts/deps.sh release-check

dist=$PWD/dist
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM

fail() {
	echo "release-check: $*" >&2
	exit 1
}

# prints TEXT COMMAND... fails unless the command succeeds and prints the text.
prints() {
	text=$1
	shift
	output=$("$@" 2>&1 </dev/null) || fail "$* failed: $output"
	case $output in *"$text"*) ;; *) fail "$* did not print '$text': $output" ;; esac
}

check_signature() {
	prints 'Verified OK' openssl dgst -sha256 -verify "$dist/release-key.pub" -signature "$dist/SHA256SUMS.sig" "$dist/SHA256SUMS"
	(cd "$dist" && sha256sum -- *) | grep -v '  SHA256SUMS' | sort >"$scratch/sums"
	sort "$dist/SHA256SUMS" | diff - "$scratch/sums" || fail "SHA256SUMS does not match the files"
	key=$(openssl pkey -pubin -in "$dist/release-key.pub" -outform DER | base64 -w 0)
	prints 1 grep -cxF "RELEASE_KEY='$key'" "$dist/install.sh"
	prints 1 grep -cxF "RELEASE_VERSION='$release'" "$dist/install.sh"
	prints 1 grep -cxF "RELEASE_URL='$download_url'" "$dist/install.sh"
}

# check_programs uses QEMU for this machine's architecture too: it runs no
# other than the one that it is named for.
check_programs() {
	qemu=qemu-${triplet%%-*}-static
	for program in "$binary" "$work"/payload/*; do
		if [ -x "$program" ] && readelf --program-headers "$program" | grep -q INTERP; then fail "$program is not static"; fi
	done
	prints "$release" "$qemu" "$binary" version
	prints "+skerry.${release#v}" "$qemu" "$binary" kubectl version --client
	prints libseccomp: "$qemu" "$work/payload/runc" --version
	prints Version: "$qemu" "$work/payload/containerd-shim-runc-v2" -v
	prints 'crictl version' "$qemu" "$work/payload/crictl" --version
	prints pause.c "$qemu" "$work/payload/pause" -v
	for plugin in bridge portmap skerry-ipam; do
		prints supportedVersions env CNI_COMMAND=VERSION "$qemu" "$work/payload/$plugin"
	done
	# What ran is what the binary holds, and what its SBOM describes.
	for sum in $(sha256sum "$work/payload/runc" "$work/payload/containerd-shim-runc-v2" | cut -c -64); do
		grep -qaF "$sum" "$binary" || fail "$binary holds another payload"
		grep -qF "$sum" "$binary.cdx.json" || fail "$binary.cdx.json describes another payload"
	done
	grep -qaF "$key" "$binary" || fail "$binary lacks the release key"
}

check_downloads() {
	xz --decompress --stdout "$binary.xz" | cmp - "$binary"
	size=$(stat -c %s "$binary.xz")
	[ -n "${SKERRY_QUICK:-}" ] || [ "$size" -le 60000000 ] || fail "$binary.xz is over 60 MB: $size bytes"

	prints "$debian_arch" dpkg-deb --field "$binary.deb" Architecture
	dpkg-deb --fsys-tarfile "$binary.deb" | tar --extract --to-stdout ./usr/bin/skerry | cmp - "$binary"
	dpkg-deb --extract "$binary.deb" "$scratch/deb"
	diff --recursive docs "$scratch/deb/usr/share/doc/skerry/docs" || fail "$binary.deb lacks a part of the manual"
	if dpkg-deb --ctrl-tarfile "$binary.deb" | tar --list | grep -E 'inst$|rm$'; then fail "$binary.deb has scripts"; fi

	prints 'digests OK' rpm --dbpath "$scratch/rpm" --checksig "$binary.rpm"
	prints "${triplet%%-*}" rpm --dbpath "$scratch/rpm" --query --queryformat '%{ARCH}' --package "$binary.rpm"
	rpm2cpio "$binary.rpm" | cpio --quiet --extract --to-stdout '*/usr/bin/skerry' | cmp - "$binary"
	[ -z "$(rpm --dbpath "$scratch/rpm" --query --scripts --package "$binary.rpm")" ] || fail "$binary.rpm has scripts"
}

# rebuild shares nothing with this checkout but the key, nfpm and Go's caches. Its
# files have other times and modes, and it has another time zone.
rebuild() (
	signer=$(realpath "${SKERRY_RELEASE_KEY:-.cache/release.key}")
	umask 077
	mkdir -p "$scratch/again/.cache"
	git ls-files -z --cached --others --exclude-standard | tar --create --null --files-from - --ignore-failed-read |
		tar --extract --touch --no-same-permissions --directory "$scratch/again"
	ln -s "$PWD/.cache/bin" "$scratch/again/.cache/bin"
	[ -z "${SKERRY_COLD:-}" ] || export GOCACHE="$scratch/go-cache"
	GIT_DIR=$(git rev-parse --absolute-git-dir) TZ=Pacific/Auckland SKERRY_RELEASE_KEY=$signer \
		"$scratch/again/scripts/release.sh" >/dev/null
)

check_signature
for arch in ${SKERRY_ARCH:-amd64 arm64 armv7}; do
	echo "release-check: $arch"
	binary=$dist/skerry-linux-$arch
	(
		use_arch "$arch"
		check_programs
		check_downloads
	)
done

echo "release-check: building again in another folder"
rebuild
diff --recursive --brief "$dist" "$scratch/again/dist" || fail "the release is not reproducible"
echo "release-check: passed, and both builds are the same to the byte"
