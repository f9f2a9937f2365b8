#!/bin/sh
# Puts conda-forge's packages in .cache/NAME, unless PROGRAM is in its bin folder.
set -eu
cd "$(dirname "$0")/.."

if [ $# -lt 3 ]; then
	echo "usage: $0 NAME PROGRAM PACKAGE..." >&2
	exit 2
fi
prefix=$PWD/.cache/$1 program=$2
shift 2
[ ! -x "$prefix/bin/$program" ] || exit 0

if ! command -v micromamba >/dev/null; then
	cat >&2 <<END
This needs $program, and micromamba is not here to install it.
Install micromamba and try again, or use conda:
  conda create -p '$prefix' -c conda-forge $*
END
	exit 1
fi
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
