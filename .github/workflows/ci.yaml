name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The kernels that the tests boot are Debian's, and the lab makes namespaces and loads BPF programs.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          # The lint and the upgrade tests build parts of the released commit.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: Swatinem/rust-cache@v2
      # A cgroup that holds processes hands down no controller, and the lab's kubelets need them.
      - name: Enable the cgroup controllers
        run: |
          cd /sys/fs/cgroup
          mkdir job
          processes=$(cat cgroup.procs)
          for process in $processes; do echo "$process" > job/cgroup.procs || true; done
          sed 's/[^ ][^ ]*/+&/g' cgroup.controllers > cgroup.subtree_control
      - run: cargo xtask lint
      - run: cargo xtask test

  arm64:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: cargo xtask test-arm64
      - run: cargo xtask image --target amd64,arm64
