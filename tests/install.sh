#!/usr/bin/env bash
# Installs the committed tree outside the checkout, from git and from `cargo package`'s output, and
# trains the quick start's model with each. It takes two release builds, so run it before a release.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$scratch/target}
cd "$scratch"

git clone --quiet "$repository" clone
(cd clone && cargo package --quiet --workspace --no-verify --locked)
mkdir packages
patches=()
for archive in "$CARGO_TARGET_DIR"/package/xdl-*.crate; do
  tar -xzf "$archive" -C packages
  folder=$(basename "$archive" .crate)
  name=${folder%-*}
  # The inner crates are not on a registry yet, so their packages stand in for it.
  [ "$name" = xdl-train ] || patches+=(--config "patch.crates-io.$name.path=\"$scratch/packages/$folder\"")
done
package=$(echo "$scratch"/packages/xdl-train-*)

cargo install --quiet --locked --root from-git --git "file://$repository" xdl-train
cargo install --quiet --root from-package --path "$package" "${patches[@]}"

for root in from-git from-package; do
  "$root/bin/xdl-train" --model "$package/models/din.toml" --output "$root/run"
  "$root/bin/xdl" eval --checkpoint "$root/run" --data "$package/datasets/movielens/test.parquet" --json |
    python3 -c 'import json, sys; auc = json.load(sys.stdin)["click"]["auc"]; sys.exit(auc < 0.76)'
done
echo "both installs train DIN to an AUC of 0.76 or more"
