"""Ranks on several GPUs, which are stand-ins: each keeps to its own."""

from tests.stand_in_gpus import TINY_RUN

TRAIN = "-m", "distnet", "train", *TINY_RUN

OVERWRITES_ITS_SOURCES = """
import numpy as np

import distnet as dn
from distnet.backends.device import Settings
from distnet.graph.dtypes import DType

device = dn.device("cuda", Settings(cudnn="off"))
for count in (4, 2**20):
    buffer, source = device.allocate((count,), DType.int32), np.ones(count, np.int32)
    buffer.write(source)
    source[:] = 2
    print(np.unique(buffer.read()))
"""


def test_no_thread_of_a_rank_touches_another_gpu(run_ranks, gpus):
    run_ranks(2, *TRAIN, env=gpus.environment())
    saving_threads = {call.rank for call in gpus.calls("cudaEventSynchronize") if call.thread}
    assert saving_threads == {0, 1}
    assert gpus.touched() == {0: {0}, 1: {1}}


def test_a_source_may_change_as_soon_as_it_is_written(run_ranks, gpus):
    environment = gpus.environment(reads_pageable_memory=True)
    assert run_ranks(1, "-c", OVERWRITES_ITS_SOURCES, env=environment).stdout == "[1]\n[1]\n"
