#!/bin/sh
# Puts conda-forge's helm, which must see the releases that Skerry makes, in .cache/helm.
set -eu
cd "$(dirname "$0")/.."

prefix=$PWD/.cache/helm
[ ! -x "$prefix/bin/helm" ] || exit 0

if ! command -v micromamba >/dev/null; then
	cat >&2 <<END
The add-on tests need helm, and micromamba is not here to install it.
Install micromamba and try again, or use conda:
  conda create -p '$prefix' -c conda-forge kubernetes-helm
END
	exit 1
fi
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge kubernetes-helm
