# Publishing a release attaches the wheels, the C archives and the sdist to it. Nothing goes to a package index.
name: Release

on:
  release:
    types: [published]
  workflow_dispatch:  # a trial, which keeps the files with the run

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/wheels
      - name: Test the x86-64 wheel
        run: |
          pip install "$(echo dist/*_x86_64.whl)[test]"
          pytest -q -n auto
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  attach:
    if: github.event_name == 'release'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - run: gh release upload "$TAG" dist/* --clobber
        env:
          TAG: ${{ github.event.release.tag_name }}
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
