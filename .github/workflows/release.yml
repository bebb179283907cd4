# Builds a wheel and a binary for each system, and attaches them to a draft release. It has not been run yet.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Building in these images keeps the files working with glibc 2.28 and later.
          - system: ubuntu-latest
            image: quay.io/pypa/manylinux_2_28_x86_64
            name: linux-x86_64
          - system: ubuntu-24.04-arm
            image: quay.io/pypa/manylinux_2_28_aarch64
            name: linux-aarch64
          - system: macos-15-intel
            name: macos-x86_64
          - system: macos-latest
            name: macos-aarch64
    runs-on: ${{ matrix.system }}
    container: ${{ matrix.image }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - if: ${{ !matrix.image }}
        uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: "1.95"
      - run: PYTHON=python3.11 scripts/package ${{ matrix.name }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: target/dist/*

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --notes "See CHANGELOG.md." ./*
        env:
          GH_TOKEN: ${{ github.token }}
