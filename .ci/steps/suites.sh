#!/usr/bin/env bash
# The release binary against the conformance cases, and through each workload of the benchmark.
# The benchmark checks every fetch and item; its peers and its ratios are left to a quiet machine.
set -euo pipefail

packages=(nginx openssl python3.11-doc postgresql-doc-15)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${packages[@]}"
fi

cargo build --locked --release -p tower-crawl --bin tower-crawl
binary=$(realpath "${CARGO_TARGET_DIR:-target}/release/tower-crawl")
python3 -B "$SHARED/conformance/run.py" -- "$binary" fetch
BENCH_DIR=$CI_TMP/bench python3 -B "$SHARED/bench/bench.py" run --product "$binary" --peers '' --runs 1 --seed 11
