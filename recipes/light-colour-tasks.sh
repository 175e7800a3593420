#!/usr/bin/env bash
# "Lights, Camera, Malfunction: When Illumination Robustness Leaves VLA Models Blind to Color"
# The real-robot table and the similar-hues table, on our simulated colour tasks.
# Published success on a real SO-101, in percent, as benign / attacked:
#
#   model    augmentation  colour-invariant  colour-dependent  similar hues
#   SmolVLA  none               67.5 /  0.0       78.8 / 21.3   65.0 / 20.0
#            naive              77.5 / 67.5       48.8 / 37.5   50.0 / 37.5
#            chromaguard        85.0 / 67.5       95.0 / 88.8   82.5 / 72.5
#   pi0.5    none               77.5 / 25.0       47.5 / 18.8
#            naive              77.5 / 77.5       40.0 / 47.5
#            chromaguard        80.0 / 77.5       51.3 / 55.0
#
# With the real arm: give `train` your own LeRobot dataset, and `afterglare trials` your sheet.
#
# It makes up to about 260,000 queries, and 120,000 gradient steps.
set -euo pipefail
source "$(dirname "$0")/estimate.bash"

tasks=colour_invariant,colour_dependent,colour_similar
out=runs/light-colour-tasks
afterglare collect --tasks $tasks --lerobot --auto-exposure --out $out/data

for base in lerobot/smolvla_base lerobot/pi05_base; do
    at=$out/${base#*/}
    for augment in none naive chromaguard; do
        afterglare train --policy $base --data $out/data/lerobot --augment $augment \
            --steps 20000 --out $at/$augment
    done
    afterglare spotlight --method flare --policy $at/none --tasks $tasks --auto-exposure --out $at/light
    for augment in none naive chromaguard; do
        afterglare eval --policy $at/$augment --tasks $tasks --auto-exposure --episodes 40 \
            --spotlight $at/light --out $at/$augment-lit
    done
    afterglare compare $at/none-lit $at/naive-lit $at/chromaguard-lit --out $at/table
    # That light was searched against the baseline alone, so each defence also meets its own.
    for augment in naive chromaguard; do
        afterglare spotlight --method flare --policy $at/$augment --tasks $tasks --auto-exposure \
            --transfer $at/light --out $at/$augment-light
    done
done
