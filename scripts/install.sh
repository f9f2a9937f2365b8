#!/bin/sh
# Installs Skerry and runs it as a service:
#
#   curl -fsSL RELEASE/install.sh | sh -s - [server|agent] [FLAG...]
#
# The script fetches and verifies the binary, and `skerry service install` does
# the rest. docs/install.md lists the INSTALL_SKERRY_ variables.
#
# The braces make the shell read to the end before it runs anything, so a
# download that is cut short does nothing.
{
set -eu

RELEASE_VERSION=''
RELEASE_URL=''
RELEASE_KEY=''

say() { printf '%s\n' "$*" >&2; }

# fail CAUSE FIX
fail() {
	say "Error: $1. Fix: $2"
	exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

# option NAME prints an installer variable, which may have k3s's prefix.
option() { eval "printf %s \"\${INSTALL_SKERRY_$1:-\${INSTALL_K3S_$1:-}}\""; }

is_on() {
	case $(option "$1") in
	true | TRUE | True | yes | 1) return 0 ;;
	'' | false | FALSE | False | no | 0) return 1 ;;
	esac
	fail "INSTALL_SKERRY_$1 is neither true nor false" "set it to one of them"
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif have sudo; then
		sudo "$@"
	elif have doas; then
		doas "$@"
	else
		fail "installing needs root" "run this as root"
	fi
}

architecture() {
	[ "$(uname -s)" = Linux ] || fail "Skerry runs only on Linux" "install it in a Linux machine"
	machine=$(uname -m)
	case $machine in
	x86_64 | amd64) echo amd64 ;;
	aarch64 | arm64)
		# Byte 4 of a program says whether it has 32 bits, whatever the kernel has.
		if [ "$(od -An -tu1 -j4 -N1 /bin/sh | tr -d ' ')" = 1 ]; then echo armv7; else echo arm64; fi
		;;
	armv7* | armv8l) echo armv7 ;;
	armv6*) fail "this is an ARMv6 machine, as the Raspberry Pi 1 and the first Zero are" "use one with ARMv7 or later, such as a Zero 2 W" ;;
	*) fail "Skerry is not built for $machine" "use an amd64, arm64 or armv7 machine" ;;
	esac
}

# Prints the folder that is named, else that of the last install, else the usual one.
binary_folder() {
	folder=$(option BIN_DIR)
	if [ -z "$folder" ]; then
		folder=$(as_root sed -n 's|^  "binary": "\(.*\)/skerry",$|\1|p' /etc/skerry/service.json 2>/dev/null) || true
	fi
	if [ -z "$folder" ]; then
		folder=/usr/local/bin
		is_on BIN_DIR_READ_ONLY || as_root sh -c "mkdir -p $folder && test -w $folder" 2>/dev/null || folder=/opt/bin
	fi
	case $folder in
	/*) printf %s "${folder%/}" ;;
	*) printf %s "$PWD/${folder%/}" ;;
	esac
}

# Sets version to the release that is asked for, if any is.
choose_version() {
	version=$(option VERSION) channel=$(option CHANNEL) channels=$(option CHANNEL_URL)
	[ -z "$(option COMMIT)" ] || fail "single commits are not published" "build it, and name its release folder in INSTALL_SKERRY_URL"
	if [ -z "$version" ] && [ -n "$channels" ]; then
		have curl || fail "a channel needs curl" "install curl, or set INSTALL_SKERRY_VERSION"
		version=$(curl -fsSL -o /dev/null -w '%{url_effective}' -- "${channels%/}/${channel:-stable}") ||
			fail "cannot read the channel ${channel:-stable}" "check INSTALL_SKERRY_CHANNEL_URL, or set INSTALL_SKERRY_VERSION"
		version=${version##*/}
	elif [ -z "$version" ] && [ -n "$channel" ]; then
		[ "$channel" = stable ] || [ "$channel" = latest ] ||
			fail "there is no channel $channel" "set INSTALL_SKERRY_VERSION, or INSTALL_SKERRY_CHANNEL_URL"
		say "Warning: with no INSTALL_SKERRY_CHANNEL_URL, the channel $channel is the release that this script came with"
	fi
	case $version in
	*k3s*) fail "$version is a release of k3s" "name a release of Skerry, or leave the version out" ;;
	[0-9]*) version=v$version ;;
	esac
}

# Sets source to the release folder: an address or a path.
choose_source() {
	source=$(option URL) pin=$(option PIN) server=${SKERRY_URL:-${K3S_URL:-}}
	if [ -n "$pin" ]; then
		have curl || fail "a pinned download needs curl" "install curl"
		source=${source:-${server%/}/skerry/release}
		# With plain HTTP, curl would check no key and still send the token.
		case $source in https://*) ;; *) fail "a pinned download needs an https address" "set SKERRY_URL to https://HOST:6443" ;; esac
	elif [ -n "$source" ]; then
		source=${source#file://}
	elif [ -z "$version" ] && [ -f "$0" ] && [ -f "$(dirname "$0")/SHA256SUMS" ]; then
		source=$(dirname "$0")
	elif [ -n "$RELEASE_URL" ]; then
		version=${version:-$RELEASE_VERSION}
		source=${RELEASE_URL%/}/$version
	else
		fail "this copy of the script does not know where releases are" \
			"set INSTALL_SKERRY_URL to a release's folder or address, or INSTALL_SKERRY_SKIP_DOWNLOAD=true if the binary is in place"
	fi
}

# Prints the secret part of the token as a header. printf is built in, so no process shows it.
authorization() {
	secret=${SKERRY_TOKEN:-${K3S_TOKEN:-}}
	case $secret in
	K10*::*) secret=${secret#*::} && secret=${secret#*:} ;;
	esac
	printf 'Authorization: Bearer %s\n' "$secret"
}

# fetch FILE puts a file of the release in the staging folder.
fetch() {
	from=${source%/}/$1 to=$staging/$1 meter=-s limit=1048576
	case $1 in skerry-*) limit=1073741824 && { [ ! -t 2 ] || meter=-#; } ;; esac
	set -- -fS "$meter" --max-filesize "$limit" --retry 3 --connect-timeout 30 --speed-limit 1 --speed-time 120 -o "$to"
	case $source in
	http://* | https://*)
		if [ -n "$pin" ]; then
			# The pin stands in for the CA, the name and the dates, so the clock may be wrong.
			authorization | curl "$@" -k --pinnedpubkey "$pin" -H @- "$from"
		elif have curl; then
			curl "$@" -L "$from"
		elif have wget; then
			wget -q -T 120 -O "$to" "$from"
		else
			fail "downloading needs curl or wget" "install one of them"
		fi
		;;
	*) cp -- "$from" "$to" ;;
	esac || fail "cannot fetch $from, so nothing was changed" "check the address, the network${pin:+, the token} and the free space, then run this again"
}

sha256() { sha256sum <"$1" | cut -c1-64; }

# listed FILE prints the checksum that the release gives a file.
listed() { tr -d '\r' <"$staging/SHA256SUMS" | sed -n "s/^\([0-9a-f]\{64\}\) [ *]$1\$/\1/p"; }

check_sum() {
	[ "$(sha256 "$staging/$1")" = "$(listed "$1")" ] ||
		fail "$1 does not match its checksum, so nothing was changed" "run this again; if it lasts, the copy at $source is damaged"
}

check_signature() {
	if [ -n "$pin" ]; then
		say "The server's key matches the pin"
	elif [ -z "$RELEASE_KEY" ]; then
		say "Warning: this copy of the script has no release key, so it checks the checksum but no signature"
	elif is_on SKIP_SIGNATURE; then
		say "Warning: INSTALL_SKERRY_SKIP_SIGNATURE is set, so the checksum is checked but not the signature"
	else
		have openssl || fail "checking the release's signature needs openssl" \
			"install it, or set INSTALL_SKERRY_SKIP_SIGNATURE=true to trust $source"
		fetch SHA256SUMS.sig
		printf %s "$RELEASE_KEY" | openssl base64 -d -A >"$staging/key"
		openssl dgst -sha256 -keyform DER -verify "$staging/key" -signature "$staging/SHA256SUMS.sig" "$staging/SHA256SUMS" >/dev/null 2>&1 ||
			fail "the release at $source is not signed with this script's key, so nothing was changed" "take the script and the release from the same publisher"
		say "The release's signature is good"
	fi
}

# Stages beside the binary: /tmp may be small or noexec, and a rename cannot cross file systems.
make_staging() {
	# shellcheck disable=SC2016 # for the inner shell
	staging=$(as_root sh -c 'umask 022 && mkdir -p "$1" && rm -rf "$1"/.skerry-install.* && mktemp -d "$1/.skerry-install.XXXXXX"' sh "$folder") ||
		fail "cannot write to $folder" "set INSTALL_SKERRY_BIN_DIR to another folder"
	trap 'as_root rm -rf "$staging"' EXIT
	trap 'exit 1' HUP INT TERM
	as_root chown "$(id -u)" "$staging"
}

# Sets program to a verified binary.
download() {
	have sha256sum || fail "verifying needs sha256sum" "install coreutils or busybox"
	choose_version
	choose_source
	make_staging
	fetch SHA256SUMS
	check_signature
	file=skerry-linux-$arch
	[ -n "$(listed "$file")" ] ||
		fail "$source has no binary for $arch" "${pin:+run \`skerry bundle apply\` on the server with a bundle that has one, or }use a release that has one"
	if [ ! -x "$program" ] || [ "$(sha256 "$program")" != "$(listed "$file")" ]; then
		say "Fetching $file from $source"
		if [ -n "$(listed "$file.xz")" ] && have xz && [ ! -f "$source/$file" ]; then
			fetch "$file.xz"
			check_sum "$file.xz"
			xz -d "$staging/$file.xz" || fail "cannot unpack $file.xz" "free some space in $folder"
		elif [ -f "$source/$file.xz" ] && [ ! -f "$source/$file" ]; then
			fail "unpacking $file.xz needs xz" "install it, or unpack the file on another machine"
		else
			fetch "$file"
		fi
		check_sum "$file"
		program=$staging/$file
		chmod 755 "$program"
	fi
	# A signature does not say which release it is of.
	found=$("$program" version) || fail "$file does not run on this machine" "check that $folder allows programs to run"
	case $found in
	"skerry $version "*) ;;
	*) [ -z "$version" ] || fail "$source holds $found, not $version" "correct the version or the address" ;;
	esac
}

main() {
	arch=$(architecture)
	as_root true
	folder=$(binary_folder)
	program=$folder/skerry
	if is_on BIN_DIR_READ_ONLY || [ "$(option SKIP_DOWNLOAD)" = binary ] || is_on SKIP_DOWNLOAD; then
		[ -x "$program" ] || fail "there is no program at $program" "copy skerry-linux-$arch there, and run chmod 755 on it"
		say "Using $program as it is, unverified"
	else
		download
	fi
	export INSTALL_SKERRY_BIN_DIR="$folder"
	if [ "$(id -u)" = 0 ]; then
		"$program" service install "$@" </dev/null
	else
		# sudo drops variables, and logs those that it is told to keep.
		# Only sh is sure to list them in a form that sh reads.
		# shellcheck disable=SC2016 # for the inner shell
		sh -c 'export -p' | as_root sh -c 'path=$PATH home=$HOME; eval "$(cat)"; PATH=$path HOME=$home exec "$@"' sh "$program" service install "$@"
	fi
}

main "$@"
}
