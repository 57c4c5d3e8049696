#!/usr/bin/env bash
# The layers with every feature, against outside test sets and botocore, and the weight of `retry` alone.
set -euo pipefail

crates=$(cargo tree -p tower-crawl-middleware --no-default-features --features retry -e normal,build --prefix none |
  awk '{print $1, $2}' | sort -u)
if [ "$(wc -l <<<"$crates")" -gt 45 ] || grep -E '^(hyper|rustls|redb|cookie_store) ' <<<"$crates"; then
  printf 'the retry feature alone must need at most 45 crates, and none of the heavy ones:\n%s\n' "$crates" >&2
  exit 1
fi

venv=$CI_TMP/middleware-venv
[ -d "$venv" ] || python3 -m venv "$venv"
"$venv/bin/pip" install -q --no-compile --disable-pip-version-check botocore

BOTOCORE_PYTHON=$venv/bin/python cargo test -q -p tower-crawl-middleware --features full -- --include-ignored
cargo check -q --manifest-path middleware/bench/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}"
