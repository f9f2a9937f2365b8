#!/bin/sh
# Runs every linter over all code, tests included, and fails if any objects.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh
scripts/deps.sh lint

golangci_version=2.15.0

has_version() { [ "$("$1" version --short 2>/dev/null)" = "$golangci_version" ]; }

golangci='golangci-lint'
if ! has_version "$golangci"; then
	golangci=$PWD/.cache/bin/golangci-lint
	has_version "$golangci" ||
		GOBIN=$PWD/.cache/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_version"
fi

# each PATTERN COMMAND... runs the command on the project's files of that name.
each() {
	pattern=$1
	shift
	find . \( -path ./.git -o -path ./.cache -o -path ./bin -o -path ./dist \) -prune -o -type f -name "$pattern" -exec "$@" {} +
}

formatting() {
	unformatted=$(each '*.go' "$(go env GOROOT)/bin/gofmt" -l) || return
	[ -z "$unformatted" ] || {
		printf 'Run gofmt -w on:\n%s\n' "$unformatted" >&2
		return 1
	}
}

failed=

# step NAME COMMAND... goes on after a failure, so that one run shows everything.
step() {
	name=$1
	shift
	echo "lint: $name"
	"$@" || failed="$failed $name"
}

step gofmt formatting
step shellcheck each '*.sh' shellcheck -x .ci/run
step notices scripts/notices.sh --check
step size scripts/size.sh --check
step 32-bit go run ./scripts/portable ./cmd/... ./tests/workload
step messages go run ./scripts/messages --check
step vet go vet ./...
step golangci-lint "$golangci" run ./...

if [ -n "$failed" ]; then
	echo "lint: failed:$failed" >&2
	exit 1
fi
