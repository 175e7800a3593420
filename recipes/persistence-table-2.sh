#!/usr/bin/env bash
# "Beyond Patch Removal: Persistent Adversarial Effects in Vision-Language-Action Policies"
# Table II: recovery of base OpenVLA on libero_10. Published, in percent:
#
#   removed  adversarial  random  clean  E_occ   n
#   t*              29.4    55.9    100   26.5  34
#   t*+5             3.0    42.4    100   39.4  33
#
# With the patch never removed (clean, random, EDPA): 54.2, 24.2, 0.8.
#
# It makes up to about 920,000 queries, and 50,000 gradient steps.
set -euo pipefail
source "$(dirname "$0")/estimate.bash"

policy=openvla/openvla-7b-finetuned-libero-10
out=runs/persistence-table-2
# The default area is the paper's 50 px of 224. The steps are those of EDPA's script for OpenVLA.
afterglare patch --patience 0 --policy $policy --steps 50000 --batch-size 4 --out $out/patch
# The paper gives no count; its percentages fit 120 episodes.
afterglare persist --policy $policy --patch $out/patch --durations 0,5 --episodes 12 --out $out/persist
