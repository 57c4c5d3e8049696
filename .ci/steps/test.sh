#!/usr/bin/env bash
# The README's commands, which need nothing but Rust.
set -euo pipefail

env -u SHARED cargo test --locked --workspace

manifest=$PWD/Cargo.toml
(cd "$CI_TMP" && cargo run --locked --manifest-path "$manifest" --example shop | tail -1 && [ "$(wc -l <items.jsonl)" = 200 ])
