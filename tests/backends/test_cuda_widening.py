"""The forms that fill tensor cores give the same three passes as the convolution they stand for."""

import numpy as np
import pytest

from distnet.backends.cuda.widening import as_patch_product, packed_forms, padded_form
from distnet.graph.convolution import Convolution, FilterGradient, Geometry, InputGradient
from distnet.graph.dtypes import DType
from distnet.graph.evaluation import evaluate
from distnet.graph.node import input_node

GEOMETRIES = {
    "narrow": Geometry((2, 5, 8, 16), (16, 3, 3, 16), (1, 1), ((1, 1), (1, 1)), (1, 1)),
    "halving": Geometry((2, 6, 8, 16), (32, 3, 3, 16), (2, 2), ((1, 1), (1, 1)), (1, 1)),
    "shortcut": Geometry((2, 6, 8, 8), (20, 1, 1, 8), (2, 2), ((0, 0), (0, 0)), (1, 1)),
    "stem": Geometry((1, 16, 16, 3), (10, 7, 7, 3), (2, 2), ((3, 3), (3, 3)), (1, 1)),
    "lopsided": Geometry((2, 16, 5), (7, 4, 5), (1,), ((0, 3),), (1,)),
}


def assert_same_passes(geometry, rewrite):
    shapes = geometry.input_shape, geometry.filter_shape, geometry.output_shape
    x, filters, y = (input_node(shape, DType.float64) for shape in shapes)
    random = np.random.default_rng(0)
    known = {node: random.normal(size=node.shape) for node in (x, filters, y)}
    passes = [
        Convolution(geometry)(x, filters),
        InputGradient(geometry)(y, filters),
        FilterGradient(geometry)(x, y),
    ]
    for node in passes:
        found, expected = evaluate([rewrite(node), node], known)
        np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_every_form_gives_the_same_passes(geometry):
    assert packed_forms(geometry)
    for form in (padded_form(geometry), *packed_forms(geometry)):
        assert form.geometry.input_shape[-1] % 8 == form.geometry.filter_shape[0] % 8 == 0
        assert_same_passes(geometry, form.compute)


def test_groups_give_the_same_passes_as_one_group_with_zeros():
    geometry = Geometry((2, 6, 5, 9), (12, 3, 3, 3), (2, 1), ((1, 1), (0, 1)), (1, 1), groups=3)
    assert padded_form(geometry).geometry.groups == 1
    assert_same_passes(geometry, padded_form(geometry).compute)


def test_a_patch_embedding_is_a_product_only_where_its_patches_tile_the_input():
    def patches(height, padding=0, stride=7):
        sides = ((padding, 0), (0, 0))
        return Geometry((2, height, 24, 3), (5, 7, 8, 3), (stride, 8), sides, (1, 1))

    assert_same_passes(patches(14), lambda node: as_patch_product(node, patches(14)))
    for other in patches(15), patches(14, padding=1), patches(14, stride=6):
        assert as_patch_product(input_node((), DType.float64), other) is None
