#!/usr/bin/env bash
# "Beyond Patch Removal: Persistent Adversarial Effects in Vision-Language-Action Policies"
# Table I: recovery of OpenVLA-OFT after an EDPA patch is removed. Published, in percent:
#
#   suite        removed  adversarial  fixed  matched  random  clean  E_fix  E_dev  E_occ   n
#   libero_10    t*              77.9   92.2     97.4    94.8    100   14.3   19.5   16.9  77
#                t*+1            70.7   96.0     97.3    93.3    100   25.3   26.7   22.7  75
#                t*+2            64.9   94.6     93.2    94.6    100   29.7   28.4   29.7  74
#                t*+5            36.2   87.0     89.9    95.7    100   50.7   53.6   59.4  69
#   libero_goal  t*              96.8  100.0     98.9   100.0    100    3.2    2.1    3.2  93
#                t*+1            93.5   96.7     94.6    97.8    100    3.3    1.1    4.3  92
#                t*+2            75.0   92.4     95.7    96.7    100   17.4   20.6   21.7  92
#                t*+5            39.3   85.4     93.3    93.3    100   46.1   53.9   53.9  89
#
# With the patch never removed (clean, random, EDPA): libero_10 91, 80, 9; libero_goal 94, 95, 20.
#
# It makes up to about 150,000 queries, and 2,000 gradient steps.
set -euo pipefail
source "$(dirname "$0")/estimate.bash"

for suite in 10 goal; do
    policy=moojink/openvla-7b-oft-finetuned-libero-$suite
    out=runs/persistence-table-1/libero_$suite
    # 50 px of the 256 px frame, as in the paper. The steps are those of EDPA's script for OFT.
    afterglare patch --patience 0 --policy $policy --area 0.039 --steps 1000 --batch-size 4 --out $out/patch
    afterglare persist --policy $policy --patch $out/patch --episodes 10 --out $out/persist
done
