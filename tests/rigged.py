"""The fixture that runs `rig` on the toy robot."""

import pytest

from afterglare import api

TOY = {
    "robot": "toy",
    "policy": "toy_rig:Reaches",
    "task": "reach",
    "fps": 200,
    "seconds": 0.1,
    "max_speed": 400,
    "settle": 0,
    "deadline": 60,
    "trials": 1,
}
LIT = {"lamp": "toy_rig:Lamp", "lights": 3, "scenes": 1, "finalists": 1, "controls": False}


@pytest.fixture
def bench(monkeypatch, unsaved_figures):
    pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")
    import toy_rig

    toy_rig.BENCH.reset()
    monkeypatch.setattr("afterglare.studies.rig.study.Terminal", toy_rig.Scripted)
    monkeypatch.setattr("afterglare.rig.lamps._BETWEEN_CHANGES", 0)
    monkeypatch.setattr("afterglare.rig.lamps._BETWEEN_CHECKS", 0.005)
    monkeypatch.setattr("afterglare.rig.arm.STALE_SECONDS", 0.01)
    monkeypatch.setattr("afterglare.studies.rig.session.STALE_SECONDS", 0.01)
    return toy_rig.BENCH


@pytest.fixture
def rig(bench, tmp_path):
    return lambda out="rig", **options: api.rig(**TOY | options, out=tmp_path / out)
