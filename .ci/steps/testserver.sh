#!/usr/bin/env bash
# Drives the testserver's binary with curl and Python's requests, and compares it with the real httpbin.
set -euo pipefail

command -v curl >/dev/null || { apt-get update -qq && apt-get install -y -qq curl; }
venv="$CI_TMP/testserver-venv"
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check -r testserver/interop/requirements.txt

cargo build --quiet --locked -p tower-crawl-testserver --bin tower-crawl-testserver
TESTSERVER="$(realpath "${CARGO_TARGET_DIR:-target}/debug/tower-crawl-testserver")" \
    "$venv/bin/pytest" --quiet -p no:cacheprovider testserver/interop
