#!/usr/bin/env bash
# The pipeline with every feature: against PostgreSQL and an S3 server, and read back by other readers.
set -euo pipefail

if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends postgresql
fi
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1):$PATH

venv=$CI_TMP/pipeline-venv
[ -d "$venv" ] || python3 -m venv "$venv"
"$venv/bin/pip" install -q --no-compile --disable-pip-version-check pyarrow pytest 'moto[s3]' flask flask-cors

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }
# PostgreSQL refuses to run as root, and its own user may not be able to enter $CI_TMP.
data=$(mktemp -d /tmp/tower-crawl-postgres.XXXXXX)
as_owner() { (cd / && if [ "$(id -u)" = 0 ]; then runuser -u postgres -- "$@"; else "$@"; fi); }
[ "$(id -u)" != 0 ] || chown postgres "$data"
s3=
stop() {
  [ -z "$s3" ] || kill "$s3" || true
  as_owner pg_ctl -s -D "$data" -m immediate stop || true
  rm -rf "$data"
}
trap stop EXIT

TEST_POSTGRES_PORT=$(free_port)
as_owner initdb -D "$data" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null
TEST_POSTGRES_CERT=$data/server.crt
as_owner openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1 \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
  -keyout "$data/server.key" -out "$TEST_POSTGRES_CERT" 2>/dev/null
as_owner pg_ctl -s -w -D "$data" -l "$data/log" -o "-h 127.0.0.1 -p $TEST_POSTGRES_PORT -k $data -c fsync=off -c ssl=on" start

s3_port=$(free_port)
TEST_S3_ENDPOINT=http://127.0.0.1:$s3_port
"$venv/bin/moto_server" -H 127.0.0.1 -p "$s3_port" >"$CI_TMP/pipeline-s3.log" 2>&1 &
s3=$!
curl -sf -o /dev/null --noproxy '*' --retry 60 --retry-delay 1 --retry-connrefused -X PUT "$TEST_S3_ENDPOINT/test"
export TEST_POSTGRES_PORT TEST_POSTGRES_CERT TEST_S3_ENDPOINT

TOWER_CRAWL_PIPELINE_KILL_ROUNDS=5 cargo test -q -p tower-crawl-pipeline --features full --test it -- --include-ignored
cargo build -q -p tower-crawl-pipeline --features full --example export
EXPORT=$(realpath "${CARGO_TARGET_DIR:-target}/debug/examples/export") \
  "$venv/bin/python" -B -m pytest -q -p no:cacheprovider pipeline/tests/readers.py
