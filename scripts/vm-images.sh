#!/bin/sh
# Builds what the guests of tests/vm boot, from Debian's packages, into .cache/vm:
#
#   ARCH/kernel/  vmlinuz, initrd and modules.img
#   ARCH/root/    root.img: Debian with systemd on amd64, BusyBox with OpenRC on ARM
#
# ARM packages are only unpacked, so nothing is emulated here. It needs root.
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
umask 022

suite=bookworm
files=tests/vm/guest/files
recipe=$(cat scripts/vm-images.sh "$files"/* | sha256sum)

# bootstrap VARIANT PACKAGES fills $tree.
bootstrap() {
	unshare --mount mmdebstrap --quiet --architectures="$debian_arch" --variant="$1" --include="$2" \
		--dpkgopt=force-unsafe-io "$suite" "$tree" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} </dev/null
}

# disk FOLDER FILE SIZE makes a sparse disk image.
disk() { mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 -d "$1" "$2" "$3" >/dev/null; }

build_kernel() {
	bootstrap extract "linux-image-$flavour,busybox-static"
	version=$(ls "$tree/lib/modules")
	depmod -b "$tree" "$version"
	cp "$tree/boot/vmlinuz-$version" "$out/vmlinuz"
	disk "$tree/lib/modules" "$out/modules.img" 1G

	initrd=$tree/initrd
	install -D "$tree/bin/busybox" "$initrd/bin/busybox"
	install "$files/init" "$initrd/init"
	mkdir "$initrd/modules"
	# Numbered, so that each module loads after those that it needs.
	modprobe -C /dev/null -d "$tree" -S "$version" --show-depends -a \
		virtio_pci virtio_blk virtio_net virtio_console crc32c_generic ext4 |
		awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
		while read -r number module; do cp "$module" "$initrd/modules/$number.ko"; done
	(cd "$initrd" && find . | cpio --quiet -o -H newc) >"$out/initrd"
}

build_root() {
	if [ "$arch" = amd64 ]; then
		bootstrap apt systemd-sysv,udev,dbus,kmod,nftables,iproute2,procps,curl,openssl,wireguard-tools
		install -m 644 "$files/guest-control.service" "$tree/etc/systemd/system/"
		chroot "$tree" systemctl --quiet enable guest-control
		chroot "$tree" systemctl --quiet mask getty.target apt-daily.timer apt-daily-upgrade.timer
	else
		bootstrap extract busybox-static,openrc,mount,kmod,nftables,curl,openssl
		(cd "$tree" && mkdir -p dev proc sys run tmp root var/log usr/local/bin etc/runlevels/sysinit etc/runlevels/boot etc/runlevels/default etc/runlevels/shutdown)
		ln -s /bin/busybox "$tree/sbin/init"
		ln -s busybox "$tree/bin/sh"
		ln -s /run "$tree/var/run"
		install -m 644 "$files/inittab" "$tree/etc/"
		echo root:x:0:0::/root:/bin/sh >"$tree/etc/passwd"
		printf "root:x:0:\nuucp:x:10:\n" >"$tree/etc/group"
		echo rc_cgroup_mode=unified >>"$tree/etc/rc.conf"
	fi
	install -D "$files/guest-control" "$tree/usr/local/sbin/guest-control"
	mkdir -p "$tree/lib/modules" "$tree/media"
	# The first two are copies of this machine's.
	: >"$tree/etc/resolv.conf"
	rm -f "$tree/etc/hostname"
	echo '127.0.0.1 localhost' >"$tree/etc/hosts"
	disk "$tree" "$out/root.img" 8G
}

for arch; do
	case $arch in
	amd64) debian_arch=amd64 flavour=cloud-amd64 ;;
	arm64) debian_arch=arm64 flavour=cloud-arm64 ;;
	armv7) debian_arch=armhf flavour=armmp ;;
	*)
		echo "usage: $0 amd64|arm64|armv7..." >&2
		exit 2
		;;
	esac
	for part in kernel root; do
		out=.cache/vm/$arch/$part
		[ "$(cat "$out/recipe" 2>/dev/null)" != "$recipe" ] || continue
		echo "Building $out"
		tree=$out/tree
		rm -rf --one-file-system "$out"
		mkdir -p "$out"
		"build_$part"
		rm -rf --one-file-system "$tree"
		echo "$recipe" >"$out/recipe"
	done
done
