#!/usr/bin/env bash
# Opens the report in Chromium, and builds, tests and runs the project that `new --rust` writes.
set -euo pipefail

command -v chromium >/dev/null || { apt-get update -qq && apt-get install -y -qq chromium; } >/dev/null
cargo test --locked --workspace --test cli -- --ignored

root=$PWD
target=$(realpath "${CARGO_TARGET_DIR:-target}")
cargo build --locked --workspace --bins
exec 3< <(exec "$target/debug/tower-crawl-testserver" --shop 30)
server=$!
trap 'kill "$server"' EXIT
read -r -t 30 _ _ site <&3

cd "$CI_TMP"
"$target/debug/tower-crawl" new demo "$site" --rust
cd demo
cp "$root/Cargo.lock" .
export CARGO_TARGET_DIR=$target
cargo test
timeout 120 cargo run
[ "$(grep -c /product/ items.jsonl)" = 30 ]
