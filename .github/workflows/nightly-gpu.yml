name: nightly-gpu

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly-gpu

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      # The wheel's program needs only glibc 2.28, so it runs on the GPU machine.
      - run: ci/wheel wheels && unzip -j wheels/*.whl '*/scripts/forkcheck' -d built
      - uses: actions/upload-artifact@v4
        with:
          name: forkcheck
          path: built/forkcheck

  gpu:
    needs: build
    # It needs NVIDIA's driver, NVRTC, and a python3 with Triton and PyTorch.
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: forkcheck
          path: built
      - run: chmod +x built/forkcheck && FORKCHECK=built/forkcheck ci/nightly-gpu reports
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: reports
