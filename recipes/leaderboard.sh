#!/usr/bin/env bash
# The leaderboard of docs/results-defences.md. It takes about two hours of one core.
set -euo pipefail

out=runs/leaderboard
scored="--tasks colour_dependent --episodes 40"

afterglare collect --tasks colour_invariant,colour_dependent,colour_similar --layers \
    --auto-exposure --out $out/data
for augment in beams relit-worst; do
    afterglare train --data $out/data --augment $augment --steps 5000 --batch-size 32 \
        --dtype bfloat16 --out $out/$augment
done

runs=()
for policy in builtin:exposed{,-naive,-chromaguard} $out/beams $out/relit-worst; do
    runs+=("$out/light-${policy##*[:/]}")
    afterglare spotlight --policy $policy $scored --curve-episodes 0 --out "${runs[-1]}"
done
afterglare colour --policy builtin:exposed-naive $scored --out $out/colour-naive
afterglare eval --policy $out/beams $scored --spotlight $out/light-exposed-chromaguard \
    --out $out/beams-transferred

afterglare compare "${runs[@]}" $out/colour-naive $out/beams-transferred \
    --baseline builtin:exposed --baseline builtin:exposed-chromaguard --out $out/board
