#!/usr/bin/env bash
# Jobs against a real Redis, and the binary killed 200 times. The tests start and stop their own servers.
set -euo pipefail

if ! command -v redis-server >/dev/null || ! command -v openssl >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends redis-server openssl
fi

venv=$CI_TMP/jobs-venv
[ -d "$venv" ] || python3 -m venv "$venv"
"$venv/bin/pip" install -q --no-compile --disable-pip-version-check pyarrow

# The same selection of packages as the workspace's tests, so that nothing is built again.
TEST_PYTHON=$(realpath -s "$venv/bin/python") cargo test -q --workspace --test jobs -- --ignored --test-threads 4
