#!/bin/sh
# Makes a release in dist/. docs/releases.md lists the settings.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh
. scripts/stamps.sh
. scripts/arch.sh

nfpm_version=v2.48.0

architectures=${SKERRY_ARCH:-amd64 arm64 armv7}
dist=dist
# The guests of scripts/vm.sh get their own, so as not to replace a real one.
[ "${1:-}" != for-vm ] || dist=.cache/vm/release
xz_level=9
[ -z "${SKERRY_QUICK:-}" ] || xz_level=0

# These would let the builder's habits change the result.
unset XZ_OPT XZ_DEFAULTS ZSTD_CLEVEL
umask 022
export LC_ALL=C SOURCE_DATE_EPOCH="$epoch" SKERRY_VERSION="$release"

tool=$PWD/.cache/release/tool
nfpm=$PWD/.cache/bin/nfpm
# A failed build leaves the last release in dist/ as it was.
out=$PWD/.cache/release/dist

choose_key() {
	key=${SKERRY_RELEASE_KEY:-.cache/release.key}
	if [ -z "${SKERRY_RELEASE_KEY:-}" ]; then
		if [ ! -s "$key" ]; then (umask 077 && "$tool" keygen >"$key"); fi
		echo "SKERRY_RELEASE_KEY is not set: signing with $key, this checkout's own key." >&2
		echo "These binaries trust releases signed with that key, and \`make clean\` deletes it." >&2
	fi
	"$tool" public "$key" >"$out/release-key.pub"
	SKERRY_RELEASE_PUBLIC_KEY=$(grep -v -e ----- "$out/release-key.pub" | tr -d '\n')
	export SKERRY_RELEASE_PUBLIC_KEY
}

fill_installer() {
	cp scripts/install.sh "$out/"
	for setting in "RELEASE_VERSION=$release" "RELEASE_URL=$download_url" "RELEASE_KEY=$SKERRY_RELEASE_PUBLIC_KEY"; do
		name=${setting%%=*}
		if [ "$(grep -cx "$name=''" "$out/install.sh")" -ne 1 ]; then
			echo "scripts/install.sh must have the line $name='' once." >&2
			exit 1
		fi
		sed -i "s|^$name=''\$|$name='${setting#*=}'|" "$out/install.sh"
	done
}

# compress NAME takes minutes, so it keeps its last result. It uses one thread and
# no branch filter: the bytes are then the same everywhere, and BusyBox reads them.
compress() {
	kept=$work/xz/$(sha256sum <"$work/skerry" | cut -c -64)-$xz_level
	if [ ! -f "$kept" ]; then
		echo "Compressing $1"
		rm -rf "$work/xz"
		mkdir "$work/xz"
		xz "-$xz_level" --threads=1 --check=crc32 <"$work/skerry" >"$kept.new"
		mv "$kept.new" "$kept"
	fi
	cp "$kept" "$out/$1"
}

module() { go list -m -f 'pkg:golang/{{.Path}}@{{.Version}}' "$1"; }

# library FILE names the package that has one of the C compiler's libraries.
library() {
	owner=$(dpkg-query --search "$(realpath "$("$CC" -print-file-name="$1")")")
	dpkg-query --show --showformat "pkg:deb/$distribution/\${Package}@\${Version}" "${owner%%: *}"
}

describe() {
	# shellcheck source=/dev/null
	distribution=$(. /etc/os-release && echo "$ID")
	"$tool" sbom "$work/skerry" "$work/payload" \
		"runc=pkg:deb/$distribution/libseccomp-dev@$(cat "$work/seccomp/version")" \
		"runc,pause=$(library libc.a)" "runc,pause=$(library libgcc.a)" \
		"pause=$(module k8s.io/kubernetes)" "gateway-api.yaml=$(module sigs.k8s.io/gateway-api)"
}

# package ARCH names the files as the binaries are named: a forge would rewrite
# the ~ that the formats' own names have for a prerelease.
package() {
	for format in deb rpm; do
		PACKAGE_ARCH=$(echo "$1" | sed s/armv7/arm7/) PACKAGE_BINARY=$work/skerry \
			PACKAGE_MAINTAINER=${SKERRY_MAINTAINER:-Skerry} \
			"$nfpm" package --config packaging/nfpm.yaml --target "$out/skerry-linux-$1.$format" >/dev/null
	done
}

for arch in $architectures; do (use_arch "$arch"); done
# shellcheck disable=SC2086 # one word for each architecture
scripts/deps.sh release $architectures
rm -rf "$out"
mkdir -p "$out"
go build -o "$tool" ./scripts/release
choose_key
fill_installer
[ -n "$download_url" ] || echo "SKERRY_DOWNLOAD_URL is not set: users must tell install.sh where the release is." >&2
go version -m "$nfpm" 2>/dev/null | grep -q "nfpm/v2.$nfpm_version" ||
	GOBIN=${nfpm%/*} go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"

for arch in $architectures; do
	scripts/payload.sh "$arch"
	scripts/build.sh "$arch"
	(
		use_arch "$arch"
		cp "$work/skerry" "$out/skerry-linux-$arch"
		describe >"$out/skerry-linux-$arch.cdx.json"
		package "$arch"
		compress "skerry-linux-$arch.xz"
	)
done

cp LICENSE THIRD_PARTY_NOTICES.md "$out/"
sums=$(cd "$out" && sha256sum -- *)
echo "$sums" >"$out/SHA256SUMS"
"$tool" sign "$key" "$out/SHA256SUMS" >"$out/SHA256SUMS.sig"
rm -rf "$dist"
mv "$out" "$dist"

echo "Release $release is in $dist/:"
(cd "$dist" && stat -c '%s %n' -- *) | awk '{ printf "%8.1f MB  %s\n", $1 / 1e6, $2 }'
