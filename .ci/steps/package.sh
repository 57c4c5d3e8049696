#!/usr/bin/env bash
# The crates as they would be published: new projects build from them and from a git URL, and crawl.
set -euo pipefail

root=$PWD
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
cargo package --locked --workspace --no-verify --target-dir "$CI_TMP/packaged"
mkdir "$CI_TMP/crates"
for crate in "$CI_TMP"/packaged/package/*.crate; do tar -xf "$crate" -C "$CI_TMP/crates"; done
version=$(cargo pkgid -p tower-crawl | sed 's/.*[#@]//')

# try NAME 'SOURCE OF A CRATE, WITH %s FOR ITS NAME' [FEATURES]
try() {
  mkdir -p "$CI_TMP/$1/src"
  cd "$CI_TMP/$1"
  cp "$root/engine/examples/listing.rs" src/main.rs
  cp "$root/Cargo.lock" .
  cat >Cargo.toml <<TOML
[package]
name = "$1"
edition = "2024"

[dependencies]
serde = { version = "1", features = ["derive"] }
serde_json = "1"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
tower-crawl = { version = "$version", default-features = false, features = [${3:-}] }
tower-crawl-testserver = { version = "$version", default-features = false }

[patch.crates-io]
TOML
  for crate in tower-crawl tower-crawl-{middleware,pipeline,testserver}; do
    echo "$crate = { ${2//%s/$crate} }" >>Cargo.toml
  done
  [ "$(cargo run --target-dir "$target" | wc -l)" = 30 ]
}
try from-packages "path = \"../crates/%s-$version\"" '"full"'
try from-git "git = \"file://$root\""

# The install command, in the quick debug profile.
cargo install --locked --debug --git "file://$root" --root "$CI_TMP/installed" --target-dir "$target" tower-crawl
[ "$(echo '<h1>Tea</h1>' | "$CI_TMP/installed/bin/tower-crawl" select - --css 'h1::text')" = '"Tea"' ]
