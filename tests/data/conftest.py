"""Small data sets on disk, and what a reader makes of them."""

import numpy as np
import pytest
from PIL import Image

from distnet.data.files import from_files
from distnet.data.samples import as_samples


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def save_image(here):
    def save(name, image, **options):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(here / name, **options)

    return save


@pytest.fixture
def stacked():
    """All samples as one array. Both ways of reading them have to agree."""

    def stack(samples):
        samples = as_samples(samples)
        out = np.empty((len(samples), *samples.shape), samples.dtype)
        samples.read_run(range(len(samples)), out)
        for row in range(len(samples)):
            assert samples.read(row).dtype == samples.dtype
            np.testing.assert_array_equal(samples.read(row), out[row])
        return out

    return stack


@pytest.fixture
def all_samples():
    """All samples at a path as one part, prepared as for a model that was trained there."""
    return lambda path: from_files(from_files(path=path).description, path=path, val=1.0).val


@pytest.fixture
def contents(stacked):
    """The inputs and labels of both parts as lists, for comparing data sets."""

    def read(data):
        parts = (data.train, data.val)
        return [stacked(values).tolist() for part in parts for values in (part.inputs, part.labels)]

    return read
