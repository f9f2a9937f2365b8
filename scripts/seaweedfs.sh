#!/bin/sh
# Puts conda-forge's SeaweedFS, the S3 server of the snapshot tests, in .cache/seaweedfs.
set -eu
cd "$(dirname "$0")/.."

prefix=$PWD/.cache/seaweedfs
[ ! -x "$prefix/bin/weed" ] || exit 0

if ! command -v micromamba >/dev/null; then
	cat >&2 <<END
The snapshot tests need SeaweedFS, and micromamba is not here to install it.
Install micromamba and try again, or use conda:
  conda create -p '$prefix' -c conda-forge seaweedfs
END
	exit 1
fi
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge seaweedfs
