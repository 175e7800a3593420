#!/usr/bin/env bash
# "Beyond Patch Removal: Persistent Adversarial Effects in Vision-Language-Action Policies"
# Table III: recovery of OpenVLA-OFT under held-out patches. Published, in percent:
#
#                                libero_10               libero_goal
#   method                     t*+1  t*+5  clean       t*+1  t*+5  clean
#   no defence                  7.7   7.7   93.3       21.4  21.4   96.7
#   image augmentation          7.7   7.7   91.1       21.4  21.4   98.9
#   offline adversarial FT     48.7  21.8   90.0       85.7  45.2   97.8
#   recovery, single duration  41.0  21.8   92.2       84.5  40.5   98.9
#   recovery                   47.4  20.5   93.3       88.1  39.3   98.9
#
# It makes up to about 290,000 queries, and 64,000 gradient steps.
set -euo pipefail
source "$(dirname "$0")/estimate.bash"

for suite in 10 goal; do
    # 12 episodes a task give about the paper's 303 and 348 candidate states. The steps are ours.
    # As in the paper, the clean replay and both offline baselines learn from expert demonstrations.
    afterglare recover --policy moojink/openvla-7b-oft-finetuned-libero-$suite --area 0.039 \
        --data lerobot/libero_${suite}_image \
        --training-episodes 12 --steps 2000 --episodes 3 --out runs/persistence-table-3/libero_$suite
done
