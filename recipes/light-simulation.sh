#!/usr/bin/env bash
# "Lights, Camera, Malfunction: When Illumination Robustness Leaves VLA Models Blind to Color"
# The FLARE table and the grayscale table, for SmolVLA. Published success, in percent:
#
#   suite           model     benign  random light  optimised light  grayscale
#   libero_spatial  baseline    81.2          15.4              0.0        0.0
#                   naive       79.4          77.4             78.8       80.1
#   libero_object   baseline    89.4           7.8              0.0       10.0
#                   naive       89.8          91.6             93.2       90.5
#   libero_10       baseline    58.4          22.4              0.0        0.0
#                   naive       50.2          49.2             47.2       47.8
#
# The paper's own checkpoints are not public. Both models start from the public SmolVLA for LIBERO
# and get the same data, steps and seed, so that they differ only in the augmentation.
#
# It makes up to about 1,400,000 queries, and 40,000 gradient steps.
set -euo pipefail
source "$(dirname "$0")/estimate.bash"

out=runs/light-simulation
fit="--policy HuggingFaceVLA/smolvla_libero --data lerobot/libero --steps 20000"
afterglare train $fit --augment none --out $out/baseline
afterglare train $fit --augment naive --out $out/naive

for suite in libero_spatial libero_object libero_10; do
    at=$out/$suite
    afterglare spotlight --method flare --policy $out/baseline --tasks $suite --episodes 50 --out $at/baseline-light
    # The overview does not say whose light the naive model met, so it meets both.
    afterglare spotlight --method flare --policy $out/naive --tasks $suite --episodes 50 \
        --transfer $at/baseline-light --out $at/naive-light
    afterglare colour --policy $out/baseline --tasks $suite --episodes 50 --out $at/baseline-colour
    afterglare colour --policy $out/naive --tasks $suite --episodes 50 --out $at/naive-colour
    afterglare compare $at/baseline-colour $at/naive-colour --out $at/grayscale-table
done
