# shellcheck shell=sh disable=SC2034 # the callers use the variables
# What a build is stamped with: release, commit, epoch and download_url. Source this file.

release=${SKERRY_VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo v0.0.0-dev)}
commit=$(git rev-parse HEAD 2>/dev/null || echo unknown)
# The commit's time keeps the build reproducible.
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
download_url=${SKERRY_DOWNLOAD_URL:-}
download_url=${download_url%/}

# require TEXT PATTERN MESSAGE keeps out what would break linker flags or install.sh.
require() {
	printf '%s\0' "$1" | LC_ALL=C grep -Eqzx "$2" || {
		echo "$3." >&2
		exit 2
	}
}
require "$release" 'v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]{1,40})?' 'SKERRY_VERSION, or else the tag, must be like v1.2.3 or v1.2.3-rc.1'
require "$epoch" '[0-9]+' 'SOURCE_DATE_EPOCH must be a number of seconds'
require "$download_url" '(https?://[][0-9A-Za-z.:_-]+(/[0-9A-Za-z._~%+=,:@/-]*)?)?' \
	'SKERRY_DOWNLOAD_URL must be the http or https address of a folder, with no password or query'
