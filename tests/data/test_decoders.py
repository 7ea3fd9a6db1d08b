"""Images that other processes decode are those that a thread decodes itself."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import psutil
import pytest

from distnet.data.files.images import decoders
from distnet.data.files.images.fitting import fit_image
from distnet.data.files.images.headers import open_image
from distnet.data.files.images.photos import Images
from distnet.data.reading import Readers
from distnet.data.samples import LONGEST_RUN, BadSample

SHAPE = 8, 6, 3


def decoding_processes():
    children = psutil.Process().children()
    return [child for child in children if decoders.__name__ in " ".join(child.cmdline())]


@pytest.fixture
def paths(save_image):
    random, names = np.random.default_rng(0), ["wide.jpg", "new\nline é.png"]
    for name, lengths in zip(names, [(9, 30), (20, 7)], strict=True):
        save_image(name, random.integers(256, size=(*lengths, 3), dtype=np.uint8))
    return names


@pytest.fixture
def read(monkeypatch):
    """Reads in a thread whose process starts with its first image, and ends with the test."""
    monkeypatch.setattr(decoders, "WORTH_A_PROCESS", 1)
    earlier = set(decoding_processes())
    with closing(Readers(1, timeout=60)) as readers:

        def read_all(images):
            out = np.zeros((len(images), *images.shape), images.dtype)
            readers.run([partial(images.read_run, range(len(images)), out)])
            return out, set(decoding_processes()) - earlier

        yield read_all
    assert set(decoding_processes()) <= earlier


@pytest.mark.parametrize("target", ["class", "mask"])
def test_a_process_gives_the_same_pixels(paths, read, target, monkeypatch):
    wanted = [fit_image(open_image(path), SHAPE, whole=target == "mask") for path in paths]
    monkeypatch.delattr("distnet.data.files.images.fitting.fit_image")
    found, processes = read(Images(paths, {"shape": SHAPE, "target": target}))
    assert len(processes) == 1
    np.testing.assert_array_equal(found, wanted)


def test_more_images_than_one_request_holds_keep_their_order(paths, read):
    order = np.random.default_rng(0).integers(2, size=2 * LONGEST_RUN + 3)
    wanted = np.array([fit_image(open_image(path), SHAPE) for path in paths])[order]
    np.testing.assert_array_equal(read(Images(paths, {"shape": SHAPE}).subset(order))[0], wanted)


def test_a_damaged_image_is_named_and_the_process_goes_on(paths, read, here):
    images = Images(paths, {"shape": SHAPE})
    _, processes = read(images)
    (here / "cut.jpg").write_bytes((here / paths[0]).read_bytes()[:-20])
    with pytest.raises(BadSample, match=r"Cannot read cut\.jpg as an image"):
        read(Images([*paths, "cut.jpg"], {"shape": SHAPE}))
    assert read(images)[1] == processes


def test_a_killed_process_costs_no_sample_and_is_replaced(paths, read):
    images = Images(paths, {"shape": SHAPE})
    wanted, [killed] = read(images)
    os.kill(killed.pid, signal.SIGKILL)
    np.testing.assert_array_equal(read(images)[0], wanted)
    found, [replacement] = read(images)
    np.testing.assert_array_equal(found, wanted)
    assert replacement != killed


def test_no_process_outlives_a_killed_rank(paths):
    program = f"""
import os, psutil
from distnet.data.files.images.photos import Images
from distnet.data.reading import Readers
images = Images({paths}, {{"shape": {SHAPE}}})
readers = Readers(1, timeout=60)
readers.run([lambda: images.read(0)] * {decoders.WORTH_A_PROCESS})
print(len(psutil.Process().children()), flush=True)
os.kill(os.getpid(), 9)
"""
    # This returns only once the decoder, which shares the standard error, has ended too.
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (ended.stdout, ended.stderr) == (b"1\n", b"")
