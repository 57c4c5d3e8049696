#!/usr/bin/env bash
# Pages against the outside test sets, and selectors against parsel.
set -euo pipefail

venv=$CI_TMP/page-venv
[ -d "$venv" ] || python3 -m venv "$venv"
"$venv/bin/pip" install -q --no-compile --disable-pip-version-check parsel==1.12.1 html5lib==1.1

# With --workspace the features are those of the main test run, so nothing is built again.
PYTHON=$venv/bin/python cargo test --workspace --test page -- --ignored
