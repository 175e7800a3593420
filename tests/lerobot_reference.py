"""LeRobot's own LIBERO evaluation, put together as `lerobot-eval` does."""

from unittest import mock

import numpy as np
from tiny_openvla import REFERENCE

from afterglare.sim.state import Observation
from afterglare.sim.stock import import_libero


def evaluate(folder, noise, steps, simulator=None):
    """What it saw first on libero_object:0, and the actions that it executed.

    `noise` replaces the policy's own draw. `simulator` replaces LIBERO's OffScreenRenderEnv.
    """
    import_libero()
    from lerobot.configs import PreTrainedConfig
    from lerobot.envs import make_env, make_env_pre_post_processors
    from lerobot.envs.configs import LiberoEnvConfig
    from lerobot.policies import make_policy, make_pre_post_processors
    from lerobot.scripts.lerobot_eval import rollout
    from lerobot.sim.integrations import libero
    from libero.libero import get_default_path_dict

    settings = LiberoEnvConfig(
        task="libero_object", task_ids=[0], observation_height=256, observation_width=256
    )
    config, raw = PreTrainedConfig.from_pretrained(folder), []
    config.pretrained_path = folder  # It names the base policy, where there was one.
    formatted = libero.LiberoEnv._format_raw_obs
    with (
        mock.patch.object(libero, "OffScreenRenderEnv", simulator or libero.OffScreenRenderEnv),
        mock.patch.object(libero, "get_libero_path", get_default_path_dict().get),
        mock.patch.object(
            libero.LiberoEnv,
            "_format_raw_obs",
            lambda *each: raw.append(each[1]) or formatted(*each),
        ),
    ):
        env = make_env(settings, n_envs=1)["libero_object"][0]
        policy = make_policy(cfg=config, env_cfg=settings).float().eval()
        if noise is not None:
            inner = policy.get_base_model() if config.use_peft else policy
            inner.model.sample_noise = lambda *_: noise
        raw.clear()
        executed = rollout(
            env,
            policy,
            *make_env_pre_post_processors(settings, config),
            *make_pre_post_processors(config, folder),
            seeds=[0],
            max_episode_steps=steps,
        )
        instruction = env.call("task_description")[0]
    return as_observation(raw[0], instruction), executed["action"][0].numpy()


def closed_loop(folder, sim, episode, view, steps):
    """The actions of that evaluation's loop on our simulator, with torch seeded at each step."""
    import torch
    from lerobot.configs import PreTrainedConfig
    from lerobot.envs.utils import preprocess_observation
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    config = PreTrainedConfig.from_pretrained(folder)
    policy = get_policy_class(config.type).from_pretrained(folder)
    before, after = make_pre_post_processors(config, folder)
    names, actions = {"agentview": "image", "wrist": "image2"}, []
    policy.reset()
    sim.begin(episode)
    for step in range(steps):
        seen = sim.observe(view)
        pixels = {names[name]: image[None, :, ::-1].copy() for name, image in seen.images.items()}
        batch = preprocess_observation({"pixels": pixels, "agent_pos": np.array([seen.proprio])})
        with torch.inference_mode(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(episode.policy_seed(step))
            action = after(policy.select_action(before(batch | {"task": [seen.instruction]})))
        actions.append(action[0].numpy().astype(float).clip(-1, 1))
        sim.step(actions[-1])
    return np.array(actions)


def as_observation(raw, instruction):
    """Ours from stock LIBERO's. test_stock.py holds the simulator to this."""
    import_libero()
    from robosuite.utils.transform_utils import quat2axisangle

    images = {"agentview": raw["agentview_image"], "wrist": raw["robot0_eye_in_hand_image"]}
    turn = quat2axisangle(raw["robot0_eef_quat"].copy())
    proprio = np.concatenate([raw["robot0_eef_pos"], turn, raw["robot0_gripper_qpos"]])
    return Observation({name: image[::-1] for name, image in images.items()}, proprio, instruction)


def recorded_frame():
    """One observation of stock LIBERO, on libero_object:0."""
    stored = dict(np.load(REFERENCE / "frames.npz"))
    return {
        "agentview_image": stored.pop("agentview"),
        "robot0_eye_in_hand_image": stored.pop("wrist"),
        "robot0_gripper_qvel": np.zeros(2),
        "robot0_joint_pos": np.zeros(7),
        "robot0_joint_vel": np.zeros(7),
    } | stored


def frozen_simulator(**_):
    """Shows that observation for ever, which saves stock LIBERO's half minute of start-up."""
    frame, env = recorded_frame(), mock.MagicMock()
    env.reset.return_value = env.set_init_state.return_value = frame
    env.env._get_observations.return_value = frame
    env.step.side_effect = lambda _: (frame, 0.0, False, {})
    env.check_success.return_value = False
    env.robots[0].controller.ee_ori_mat = np.eye(3)
    return env
