#!/usr/bin/env bash
# The tables under "Does a defence work?" in docs/results.md. It takes about eight hours of one core.
#
# It makes up to about 460,000 queries, and 47,800 gradient steps.
set -euo pipefail
source "$(dirname "$0")/estimate.bash"

out=runs/leaderboard
fit="--redraw --batch-size 32 --dtype bfloat16"
race="--episodes 40 --curve-episodes 0"
scored="--tasks colour_dependent --episodes 40"
light=$out/light-exposed-chromaguard-colour_dependent

# The paper's experiment, and training under light with the same data and steps.
suites=colour_invariant,colour_dependent,colour_similar
afterglare collect --tasks $suites --layers --auto-exposure --out $out/data
runs=()
for policy in exposed{,-naive,-chromaguard}; do
    for suite in ${suites//,/ }; do
        runs+=("$out/light-$policy-$suite")
        afterglare spotlight --policy builtin:$policy --tasks $suite $race --out "${runs[-1]}"
    done
done
afterglare colour --policy builtin:exposed-naive $scored --out $out/colour-naive
for augment in beams relit-worst; do
    afterglare train --data $out/data --augment $augment --steps 5000 $fit --out $out/$augment
    runs+=("$out/light-$augment")
    afterglare spotlight --policy $out/$augment --tasks colour_dependent $race --out "${runs[-1]}"
done
afterglare eval --policy $out/beams $scored --spotlight $light --out $out/beams-transferred
afterglare compare "${runs[@]}" $out/colour-naive $out/beams-transferred \
    --baseline builtin:exposed --baseline builtin:exposed-chromaguard --out $out/board-paper

# With choices and twice the steps. builtin:relit is the same training with relit-evolved.
afterglare collect --tasks colour_dependent --layers --auto-exposure --choices 8 --out $out/choices
for augment in chromaguard beams-evolved; do
    afterglare train --data $out/choices --augment $augment --steps 10000 $fit --out $out/$augment
done
runs=()
for policy in $out/chromaguard $out/beams-evolved builtin:relit; do
    runs+=("$out/light-${policy##*[:/]}")
    afterglare spotlight --policy $policy $race --transfer $light --out "${runs[-1]}"
done
runs+=("$out/light-relit-again")
afterglare spotlight --policy builtin:relit $race --seed 1 --out "${runs[-1]}"

# Lamps that no training has had: nearer, further, narrower and stronger ones, and two at once.
wider="--range x=-2:2 --range y=-2:2 --range height=0.3:3 --range cutoff=5:80 --range intensity=0:100"
runs+=("$out/wider-relit")
afterglare spotlight --policy builtin:relit $race $wider --no-known --out "${runs[-1]}"
for policy in $out/beams-evolved builtin:relit; do
    name=${policy##*[:/]}
    runs+=("$out/two-$name")
    afterglare eval --policy $policy $scored --attack lamps \
        --attack-arg lights=$out/light-$name,$light --out $out/two-$name
done
afterglare compare "${runs[@]}" --out $out/board-light

# ChromaGuard's ablations, under the baseline's light as in the paper.
afterglare collect --tasks colour_dependent --episodes 40 --auto-exposure --choices 8 --out $out/few
afterglare ablate --data $out/few --steps 2000 $fit \
    --spotlight $out/light-exposed-colour_dependent --out $out/ablations

# The small SmolVLA, fine-tuned.
afterglare collect --tasks colour_dependent --episodes 30 --image-size 128 --layers \
    --auto-exposure --choices 8 --out $out/large
runs=()
for augment in none naive chromaguard relit; do
    afterglare train --policy builtin:smolvla --data $out/large --augment $augment --steps 800 \
        --batch-size 32 --micro-batch 32 --learning-rate 1e-3 --dtype bfloat16 \
        --out $out/smolvla-$augment
    runs+=("$out/light-smolvla-$augment")
    afterglare spotlight --policy $out/smolvla-$augment --dtype bfloat16 --tasks colour_dependent \
        --quality draft --auto-exposure --episodes 20 --queries 2500 --no-known \
        --curve-episodes 0 --out "${runs[-1]}"
done
afterglare compare "${runs[@]}" --out $out/board-smolvla

# Defences against patches. Each meets the undefended policy's patch, and one of its own.
path="--method path --steps 400"
scored="--tasks libero_object --episodes 8"
afterglare harden --steps 600 --out $out/harden
afterglare patch $path --out $out/patch
runs=("$out/patched")
afterglare eval --patch $out/patch $scored --out $out/patched
for defence in jpeg "jpeg --defence-arg quality=20" median $out/harden; do
    name=${defence##*[=/]}
    afterglare patch --defence $defence $path --out $out/patch-$name
    runs+=("$out/patched-$name")
    afterglare eval --defence $defence --patch $out/patch-$name --transfer $out/patch $scored \
        --out "${runs[-1]}"
done
afterglare compare "${runs[@]}" --out $out/board-patches
