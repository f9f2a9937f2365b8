#!/bin/sh
# Writes down the modules that bin/skerry and its payload link, and a budget for its
# size, so that growth shows in review. With --check it only compares.
set -eu
cd "$(dirname "$0")/.."
export LC_ALL=C

case "$*" in
'' | --check) ;;
*)
	echo "usage: $0 [--check]" >&2
	exit 2
	;;
esac

list=packaging/linked-modules.txt
budget=packaging/size-budget.txt
MB=1000000

if [ "$(go env GOARCH)" != amd64 ]; then
	echo "Skipped: $list and $budget describe the amd64 build."
	exit
fi

# modules leaves out versions, which go.mod shows.
modules() {
	for program in bin/skerry $(sed 's|.* |.cache/payload/|' embed/payload/files/SHA256SUMS); do
		# Programs in C have none.
		go version -m "$program" 2>/dev/null | awk -v name="${program##*/}" '$1 == "dep" || $1 == "mod" && $2 != "skerry" { print name, $2 }' | sort
	done
}

size=$(stat -c %s bin/skerry)
if [ "$*" != --check ]; then
	modules >"$list"
	echo "$((size / MB + 2)) MB" >"$budget"
	exit
fi

status=0
if ! modules | diff -U0 "$list" - >&2; then
	echo "Other modules are linked than $list says. Drop the import, or run \`make size\` and commit the list." >&2
	status=1
fi
read -r allowed _ <"$budget"
if [ "$size" -gt $((allowed * MB)) ]; then
	echo "bin/skerry has $size bytes, over the $allowed MB of $budget. Make it smaller, or run \`make size\` and say why in the commit." >&2
	status=1
fi
exit "$status"
