#!/bin/sh
# Runs each Fuzz function for FUZZTIME, in the given folders or in all. A failing
# input is kept in the package's testdata/fuzz, where `go test` then runs it.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

# On a busy machine, Go can report the end of FUZZTIME itself as a failure.
only_time_is_up() { grep -qx ' *context deadline exceeded' "$work/log" && ! grep -q 'Failing input' "$work/log"; }

failed=
[ $# -gt 0 ] || set -- .
for package in $(git grep -l --untracked '^func Fuzz' -- "$@" | sed 's,/[^/]*$,,' | sort -u); do
	work=$PWD/.cache/fuzz/$package
	# `go test -fuzz` would compile Kubernetes again to instrument it. This instruments one package.
	go test -c -vet=off -gcflags='-dwarf=false -d=libfuzzer' -ldflags '-s -w' -o "$work/test" "./$package"
	for name in $("$work/test" -test.list '^Fuzz'); do
		if (cd "$package" && "$work/test" -test.run '^$' -test.fuzz "^$name\$" -test.fuzztime "${FUZZTIME:-10s}" -test.fuzzminimizetime 20x \
			-test.parallel "${FUZZWORKERS:-1}" -test.fuzzcachedir "$work/corpus") >"$work/log" 2>&1 || only_time_is_up; then
			echo "ok $package $name $(grep -o 'execs: [0-9]*' "$work/log" | tail -n 1)"
		else
			failed="$failed $package:$name"
			head -n 60 "$work/log"
		fi
	done
done
[ -z "$failed" ] || {
	echo "Failed:$failed" >&2
	exit 1
}
