#!/usr/bin/env bash
# "Lights, Camera, Malfunction: When Illumination Robustness Leaves VLA Models Blind to Color"
# Which properties to perturb, on our simulated colour-dependent task.
# Published success of SmolVLA on a real SO-101, in percent:
#
#   augmentation    benign  attacked
#   fix-value         67.5      60.0
#   fix-sharpness     97.5      62.5
#   fix-contrast      90.0      75.0
#   fix-saturation    92.5      87.5
#   narrow            82.5      45.0
#   chromaguard       95.0      88.8
#
# It makes up to about 50,000 queries, and 140,000 gradient steps.
set -euo pipefail
source "$(dirname "$0")/estimate.bash"

base=lerobot/smolvla_base
out=runs/light-ablations
afterglare collect --tasks colour_dependent --lerobot --out $out/data
afterglare train --policy $base --data $out/data/lerobot --steps 20000 --out $out/baseline
afterglare spotlight --method flare --policy $out/baseline --tasks colour_dependent --out $out/light
afterglare ablate --policy $base --data $out/data/lerobot --spotlight $out/light --steps 20000 \
    --episodes 40 --out $out/table
