# The .deb and .rpm packages. scripts/release.sh sets the variables.
# They have no scripts: installing or removing one starts and stops nothing.
name: skerry
version: ${SKERRY_VERSION}
arch: ${PACKAGE_ARCH}
platform: linux
section: admin
priority: optional
license: Apache-2.0
maintainer: ${PACKAGE_MAINTAINER}
description: |-
  Kubernetes for the edge in one static binary
  Skerry runs upstream Kubernetes with containerd, a pod network, DNS, storage
  and ingress. This package starts nothing: run `skerry service install`.

contents:
  - src: ${PACKAGE_BINARY}
    dst: /usr/bin/skerry
    expand: true
    file_info: {mode: 0755}
  - dst: /usr/share/doc/skerry
    type: dir
    file_info: {mode: 0755}
  - src: LICENSE
    dst: /usr/share/doc/skerry/copyright
    file_info: {mode: 0644}
  - src: copyright
    dst: /usr/share/doc/skerry/LICENSE
    type: symlink
    file_info: {mode: 0777}
  - src: THIRD_PARTY_NOTICES.md
    dst: /usr/share/doc/skerry/THIRD_PARTY_NOTICES.md
    file_info: {mode: 0644}
  # The manual, for sites that cannot look it up.
  - src: README.md
    dst: /usr/share/doc/skerry/README.md
    file_info: {mode: 0644}
  - dst: /usr/share/doc/skerry/docs
    type: dir
    file_info: {mode: 0755}
  - src: docs/*.md
    dst: /usr/share/doc/skerry/docs/
    file_info: {mode: 0644}
  - src: docs/performance.svg
    dst: /usr/share/doc/skerry/docs/performance.svg
    file_info: {mode: 0644}
  - dst: /usr/share/doc/skerry/docs/guides
    type: dir
    file_info: {mode: 0755}
  - src: docs/guides/*.md
    dst: /usr/share/doc/skerry/docs/guides/
    file_info: {mode: 0644}

overrides:
  deb:
    depends: [mount, nftables | iptables]
  rpm:
    depends: [util-linux, (nftables or iptables)]

# Every dpkg and rpm reads gzip.
deb:
  compression: gzip
rpm:
  compression: gzip
  buildhost: reproducible
