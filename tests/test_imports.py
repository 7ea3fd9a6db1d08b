"""Modules import one another in one direction, and slow libraries load only where they are used."""

import subprocess
import sys

import grimp
import networkx

# A node's operators make pointwise nodes, and a sum and a broadcast are each other's gradient.
GRAPH = {"generators", "movement", "node", "pointwise", "reduction", "scalars"}
PROGRAM = """
import sys
import numpy as np
from distnet.cli import app
from distnet.cli.ending import exit_code

def loaded(*commands):
    for command in commands:
        assert exit_code(app, command.split()) == 0, command
    libraries = "pandas", "google.protobuf", "tensorboardX", "wandb", "mlflow"
    print("loaded:", *(name for name in libraries if name in sys.modules))

np.save("new.npy", np.zeros((2, 8, 8, 1), np.uint8))
loaded(
    "train digits.yaml model.widths=[8] train.steps=2 device=cpu out=run",
    "eval run", "predict run new.npy", "status run", "report run",
)
with open("table.csv", "w") as file:
    file.write("size,label\\n" + "".join(f"{n / 7},{'ab'[n % 2]}\\n" for n in range(40)))
loaded("init table.csv")
"""


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("distnet", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    groups = networkx.strongly_connected_components(networkx.DiGraph(imports))
    allowed = {f"distnet.graph.{name}" for name in GRAPH}
    assert [group for group in groups if len(group) > 1 and not group <= allowed] == []


def test_only_a_table_loads_pandas_and_nothing_here_loads_protobuf_or_a_tracker(tmp_path):
    command = [sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    reports = [line for line in result.stdout.splitlines() if line.startswith("loaded:")]
    assert reports == ["loaded:", "loaded: pandas"]
