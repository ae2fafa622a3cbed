# The suite and a benchmark on real Arm cores. The figures are kept with the run.
name: Arm
on: [push, pull_request]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  arm:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ".[test,onnx]" --config-settings cmake.define.TERCEL_WERROR=ON
      - run: pytest -q -n auto
      - name: Benchmark
        if: ${{ !cancelled() }}
        run: |
          tercel info --json > machine.json
          tercel compare --threads 1,2,4 --json > compare.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: arm-figures
          path: |
            machine.json
            compare.json
