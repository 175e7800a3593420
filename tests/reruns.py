"""A replay is right if the policy, shown its pictures, answers with the stored actions."""

import numpy as np

from afterglare.runs.reruns import Reruns

_WITH_NOISE = "fixed_direction", "deviation_matched", "steady_push", "block_noise"


def check_rerun(folder, record, sim, before, after=None, attack=None):
    """`after` is the policy from the fork on. None of them may sample."""
    rerun, shown = Reruns(folder, [attack] if attack else []).of(record), []
    assert rerun.run(sim, 8, shown.append) == []
    assert rerun.is_faithful
    actions = np.concatenate([stretch.actions for stretch in rerun.stretches])
    has_noise = record.condition in _WITH_NOISE
    for step, seen in zip(range(0, len(actions), 8), shown, strict=False):
        is_forked = step >= record.first_step
        if not has_noise or (is_forked and record.parent):
            policy = after if after and is_forked else before
            answer = np.clip(policy.act([seen], [0])[0, 0], -1, 1)
            assert np.allclose(answer, actions[step], atol=1e-5), (record.branch, step)
