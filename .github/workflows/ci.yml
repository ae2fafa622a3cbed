name: CI
on: [push, pull_request]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  stage:
    runs-on: ubuntu-24.04
    container: debian:12 # .ci/emulated unpacks this release's packages for Arm
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        stage: [lint, types, tests, tflite-runtime, tensorflow, half-precision, emulated, sanitize, bochs]
    steps:
      - run: |
          apt-get update -qq
          apt-get install -qq -y --no-install-recommends ca-certificates git
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        if: contains('lint tflite-runtime tensorflow half-precision', matrix.stage)
        with:
          init-shell: none
      - run: .ci/run ${{ matrix.stage }}
