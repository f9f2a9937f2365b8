# Publishes a release for each tag like v1.2.3. docs/releases.md has the setup.
name: Release

on:
  push:
    tags: ['v[0-9]+.[0-9]+.[0-9]+*']

permissions: {}

jobs:
  build:
    runs-on: ubuntu-24.04
    # The C compiler and libraries are part of the result, so the system is named.
    container: debian:12
    environment: release
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      SKERRY_VERSION: ${{ github.ref_name }}
      SKERRY_DOWNLOAD_URL: ${{ vars.SKERRY_DOWNLOAD_URL || format('{0}/{1}/releases/download', github.server_url, github.repository) }}
      SKERRY_MAINTAINER: ${{ vars.SKERRY_MAINTAINER }}
    steps:
      - name: Install what a checkout needs
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ca-certificates git make
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache: false
      - name: Build, sign and check
        env:
          KEY: ${{ secrets.SKERRY_RELEASE_KEY }}
        run: |
          if [ -z "$KEY" ]; then
            echo "::error::Set the secret SKERRY_RELEASE_KEY to the private key, in PEM."
            exit 1
          fi
          SKERRY_RELEASE_KEY=$(mktemp)
          trap 'rm -f "$SKERRY_RELEASE_KEY"' EXIT
          printenv KEY >"$SKERRY_RELEASE_KEY"
          unset KEY
          export SKERRY_RELEASE_KEY
          make release-check
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          compression-level: 0
          retention-days: 7
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          TAG: ${{ github.ref_name }}
        run: |
          (cd dist && sha256sum --check --quiet SHA256SUMS)
          case $TAG in *-*) prerelease=true ;; *) prerelease=false ;; esac
          gh release create "$TAG" --verify-tag --generate-notes --prerelease="$prerelease" dist/*
