"""The node tests of the ``onnx`` package, for every operator that is imported."""

import copy
import functools
import importlib
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import distnet as dn
from distnet.formats.imported import Blob
from distnet.formats.onnx import load
from distnet.formats.onnx.operators import OPERATORS
from distnet.formats.onnx.operators.table import Form

DOCS = Path(__file__).parents[3] / "docs" / "onnx.md"

# All that a case may be refused for.
REASONS = {
    "types": r"the type (u?int\d+|float\d\w+|string)|an input of the kind (sequence|optional)_type",
    "attention": r"the (input|output|attribute) \S+ of Attention",
    "outputs": r"the output (Indices of MaxPool|mask of Dropout|running_\w+ of BatchNormalization)",
    "attributes": r"the attribute (\w+=tf_crop_and_resize|reduction=\w+|seed) of \w+",
}


@functools.cache
def cases():
    """The cases by operator. Importing a module computes its cases, so others are left out."""
    for source in sorted(Path(node_cases.__file__).parent.glob("[a-z]*.py")):
        if not OPERATORS.keys().isdisjoint(re.findall(r'"(\w+)"', source.read_text())):
            with warnings.catch_warnings(action="ignore"):
                importlib.import_module(f"{node_cases.__name__}.{source.stem}")
    found = {name: [] for name in OPERATORS}
    for case in node_cases._NodeTestCases:
        node, *others = case.model.graph.node
        if not others and "_expanded" not in case.name and node.op_type in found:
            found[node.op_type].append(case)
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, path, channels_last):
    """Checks one case, and gives "passed" or the reason for which it is refused."""
    model = copy.deepcopy(case.model)
    ((inputs, expected),) = case.data_sets
    inputs = {x.name: as_array(value) for x, value in zip(model.graph.input, inputs, strict=True)}
    # Shapes, axes and the like are constants in real files, and have to be for a static graph.
    (node,) = model.graph.node
    for position, name in enumerate(node.input):
        if name and OPERATORS[node.op_type].form(position) is Form.KNOWN:
            model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(inputs.pop(name)), name)
            )
    onnx.save(model, path)
    try:
        network = load(path)
    except dn.Refused as refusal:
        if "ceil_mode, count_include_pad and dilations" in str(refusal):
            return "attributes"
        problems = [line.strip().rpartition(", in ")[0] for line in str(refusal).splitlines()[1:-1]]
        reasons = [
            next((key for key, pattern in REASONS.items() if re.fullmatch(pattern, problem)), None)
            for problem in problems
        ]
        assert reasons, refusal
        assert None not in reasons, refusal
        return min(reasons, key=list(REASONS).index)

    blobs = {name: Blob(dn.tensor(x, np.asarray(x).dtype)) for name, x in inputs.items()}
    if channels_last:
        blobs = {name: Blob(x.channels_last(), True) for name, x in blobs.items()}
    results = network.outputs(blobs)
    for result, wanted in zip(results.values(), map(as_array, expected), strict=True):
        actual = result.channels_first().numpy()
        assert actual.shape == wanted.shape
        assert actual.dtype == wanted.dtype
        if "float" in wanted.dtype.name:
            # The package's own runner allows bfloat16 two units in the last place.
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            # The reference rounds attention's scores to FP16, where ours stay in FP32.
            if wanted.dtype == np.float16 and case.name.startswith("test_attention"):
                rtol = max(rtol, 2**-9)
            actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
            np.testing.assert_allclose(actual, wanted, rtol, case.atol)
        else:
            np.testing.assert_array_equal(actual, wanted)
    return "passed"


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Gives the count of each outcome for an operator, whose cases run in both layouts."""
    path = tmp_path_factory.mktemp("nodes") / "case.onnx"

    @functools.cache
    def counted(operator):
        counts = Counter()
        for case in cases()[operator]:
            try:
                (result,) = {outcome(case, path, is_last) for is_last in (False, True)}
            except Exception as error:
                error.add_note(f"in {case.name}")
                raise
            counts[result] += 1
        return counts

    return counted


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_each_case_passes_or_is_refused_by_name(operator, outcomes):
    assert outcomes(operator)["passed"] > 0


def test_the_docs_list_the_operators():
    listed = DOCS.read_text().partition("### Operators")[2].partition("###")[0]
    rows = [line.split("|")[2] for line in listed.splitlines() if line.startswith("|")][2:]
    assert sorted(re.findall(r"\w+", " ".join(rows))) == sorted(OPERATORS)


def test_the_docs_give_the_counts(outcomes):
    text = " ".join(DOCS.read_text().split())
    if f"`onnx` {onnx.__version__}" not in text:
        pytest.skip("the counts in the docs are for another version of onnx")
    counts = sum(map(outcomes, OPERATORS), Counter())
    assert f"has {counts.total():,} node tests for these {len(OPERATORS)} operators" in text
    assert f"{counts['passed']} pass" in text
    refused = re.findall(r"\| (\d+) \|", text.partition("Refused for")[2])
    assert refused == [str(counts[reason]) for reason in REASONS]
