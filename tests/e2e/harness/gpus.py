"""Runs ranks on the stand-ins for NVIDIA's libraries, or under TEST_GPU=1 on a real device."""

import os

import pytest

from harness import BUILD, environment

IS_REAL = bool(os.environ.get("TEST_GPU"))
STAND_INS = BUILD / "stand-ins"
stand_ins_only = pytest.mark.skipif(IS_REAL, reason="it steers the stand-ins")


def gpu_environment(**variables):
    kept = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "MUSTER_NCCL_PATH", "NCCL_DEBUG")
    real = {name: os.environ[name] for name in kept if name in os.environ}
    own = real if IS_REAL else {"LD_LIBRARY_PATH": STAND_INS}
    return environment() | {name: str(value) for name, value in (own | variables).items()}
