#!/bin/sh
# Puts the external datastores of the tests in .cache/datastores, each as a /usr
# that a test copies into its host. Debian's packages are only unpacked, because
# installing them would start their services on this machine.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

stores=$PWD/.cache/datastores

# unpack NAME PACKAGE... unpacks the packages, and whatever they need that the machine lacks.
unpack() (
	target=$stores/$1
	shift
	rm -rf "$target.new"
	mkdir -p "$target.new/usr/lib"
	cd "$target.new"
	ln -s usr/lib lib
	needed=$(apt-get --simulate --no-install-recommends install "$@" | awk '$1 == "Inst" { print $2 }')
	# shellcheck disable=SC2086 # one word for each package
	apt-get -qq download "$@" $needed
	for package in *.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink
	done
	rm ./*.deb
	mv "$target.new" "$target"
)

if [ ! -d "$stores/postgres" ] || [ ! -d "$stores/mariadb" ]; then
	if ! command -v apt-get >/dev/null; then
		echo "These tests need Debian or Ubuntu, for its PostgreSQL and MariaDB." >&2
		exit 1
	fi
	$([ "$(id -u)" -eq 0 ] || echo sudo) apt-get -qq update || echo "Some package lists could not be refreshed; trying with the rest." >&2
	postgres=$(LC_ALL=C apt-cache depends postgresql | awk '$1 ~ /Depends/ && $2 ~ /^postgresql-[0-9]+$/ { print $2; exit }')
	[ -d "$stores/postgres" ] || unpack postgres "$postgres"
	[ -d "$stores/mariadb" ] || unpack mariadb mariadb-server-core mariadb-client-core
fi
go build -ldflags '-s -w' -o "$stores/etcd/usr/bin/etcd" go.etcd.io/etcd/server/v3
