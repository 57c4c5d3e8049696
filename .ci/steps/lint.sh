#!/usr/bin/env bash
# Formatting, clippy, each feature alone, rustdoc, and the licences and versions of dependencies.
set -euo pipefail

cargo fmt --all --check
cargo fmt --check --manifest-path engine/fuzz/Cargo.toml
cargo clippy --locked --workspace --all-targets --all-features -- -D warnings

cargo metadata --no-deps --format-version 1 | python3 -c '
import json, sys
for package in json.load(sys.stdin)["packages"]:
    for feature in ["", *package["features"]]:
        print(package["name"], feature)
' | while read -r package feature; do
  cargo check --locked -p "$package" --no-default-features --features "$feature" ||
    { echo "$package does not build with only [$feature]"; exit 1; }
done

RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --all-features --no-deps --lib

if ! command -v cargo-deny >/dev/null; then
  if command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$CI_TMP/deny" -c conda-forge cargo-deny >/dev/null
  else
    cargo install --locked --debug --root "$CI_TMP/deny" cargo-deny@0.19.0
  fi
  PATH=$CI_TMP/deny/bin:$PATH
fi
cargo deny --locked --all-features check licenses bans
