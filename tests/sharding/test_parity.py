"""A sharded run ends where one process does."""

import itertools

import pytest

from distnet.optim import OPTIMIZERS
from tests.sharding.conftest import DIGITS, bits_of, state_of, summary_of, worst_error

pytestmark = pytest.mark.forks

TOLERANCE = 1e-4
# More would come near the time limit of a launch.
RUNS_PER_LAUNCH = 5
KINDS = "optimizer", "parameters"
SETTINGS = {"sgd": "lr: 0.05", "lars": "lr: 1", "adadelta": "lr: 1", "rmsprop": "momentum: 0.5"}

TASK = """
import distnet as dn
from distnet import functions as F, nn

class Pair(nn.Module):
    def __init__(self, shape, classes):
        self.student = nn.Linear(64, classes)
        self.teacher = nn.Linear(64, classes)
        self.critic = nn.Linear(classes, 3)
        self.teacher.freeze()

class Taught(dn.Task):
    '''Reads a weight in its loss, and assigns to another.'''

    def student_loss(self, model, batch):
        inputs, labels = batch
        x = F.flatten(inputs)
        teacher, weight = model.teacher.weight, model.student.weight
        teacher.assign(0.9 * teacher + 0.1 * weight)
        errors = ((model.student(x) - model.teacher(x)) ** 2).mean(axis=1)
        return F.cross_entropy(model.student(x), labels) + errors + 0.1 * (weight * weight).sum()

    def critic_loss(self, model, batch):
        return ((model.critic(model.student(F.flatten(batch.inputs))) - 1) ** 2).mean(axis=1)
"""
TASK_CONFIG = """
model: task.py:Pair
data: digits
task: task.py:Taught
optimizers:
  student: {name: sgd, lr: 0.05, parameters: [student]}
  critic: {name: adam, lr: 0.01, parameters: [critic]}
train: {steps: 20, batch_size: 32, norm_group: 8, eval_every: null}
"""


def with_optimizer(name, *settings):
    own = SETTINGS.get(name, "lr: 0.003")
    return (*DIGITS, f"optimizer={{name: {name}, {own}, clip_norm: 1}}", *settings)


def assert_alike(run, alone, ranks):
    assert worst_error(run, alone) < TOLERANCE, run.name
    assert summary_of(run)["strategy"]["shard"] != "none"
    assert summary_of(run)["val_loss"] == pytest.approx(summary_of(alone)["val_loss"], rel=1e-4)
    for name, value in state_of(run, ranks - 1).items():
        assert (value == state_of(run)[name]).all()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("turn", "ranks"), list(enumerate([2, 3, 8])))
def test_every_optimizer_gives_the_weights_of_one_process(
    train_all, train_here, tmp_path, request, turn, ranks
):
    cases = list(itertools.product(OPTIMIZERS, KINDS))
    if not request.config.getoption("exhaustive"):
        # Each optimizer runs once, and the few on eight ranks are those that take norms.
        names = [[*OPTIMIZERS][:4], [*OPTIMIZERS][4:-2], [*OPTIMIZERS][-2:-1]][turn]
        cases = list(zip(names + ["muon"] * (ranks == 2), itertools.cycle(KINDS)))
    train_here({name: with_optimizer(name) for name, _ in cases})
    runs = [(f"{name}-{kind}", with_optimizer(name, f"train.shard={kind}")) for name, kind in cases]
    for first in range(0, len(runs), RUNS_PER_LAUNCH):
        train_all(ranks, dict(runs[first : first + RUNS_PER_LAUNCH]))
    for name, kind in cases:
        print(name, kind, worst_error(tmp_path / f"{name}-{kind}", tmp_path / name))
        assert_alike(tmp_path / f"{name}-{kind}", tmp_path / name, ranks)


def test_tied_weights_ema_lora_and_uneven_micro_batches_give_the_same(
    train_all, train_here, tmp_path
):
    lora = "llama.yaml", "model.lora.rank=2"
    train_here({"plain": ["llama.yaml"], "lora": lora})
    runs = {
        # The ranks have one sample, one and two, so two of them take an idle pass.
        "plain-pieces": ["llama.yaml", "train.shard=optimizer", "train.micro_batch=1"],
        "plain-recomputed": ["llama.yaml", "train.shard=parameters", "train.recompute=layers.*"],
        "lora-frozen": [*lora, "train.shard=parameters"],
    }
    train_all(3, runs)
    for name in runs:
        assert_alike(tmp_path / name, tmp_path / name.partition("-")[0], 3)


def test_state_may_be_sharded_within_groups_and_replicated_between_them(
    train_all, train_here, tmp_path
):
    # A group of batch norm lies on two ranks, whose sums travel between the gathers.
    run = *DIGITS, "train.norm_group=64", "optimizer.clip_norm=0.5"
    train_here({"alone": run})
    train_all(4, {"groups": [*run, "train.shard=parameters", "train.shard_ranks=2"]})
    assert_alike(tmp_path / "groups", tmp_path / "alone", 4)
    assert len(list(tmp_path.glob("groups/checkpoints/step-00000020-part-*"))) == 2


def test_a_task_with_two_optimizers_may_read_and_assign_sharded_weights(
    train_all, train_here, tmp_path
):
    (tmp_path / "task.py").write_text(TASK)
    (tmp_path / "task.yaml").write_text(TASK_CONFIG)
    train_here({"alone": ["task.yaml"]})
    train_all(3, {"sharded": ["task.yaml", "train.shard=parameters"]})
    assert_alike(tmp_path / "sharded", tmp_path / "alone", 3)


def test_all_ranks_skip_the_steps_that_overflow_in_any_part(train_all, tmp_path):
    run = *DIGITS, "precision=fp16", "train.loss_scale={initial: 1e8}"
    train_all(2, {"whole": run, "sharded": [*run, "train.shard=parameters"]})
    skipped = summary_of(tmp_path / "sharded")["skipped_steps"]
    assert 3 < skipped == summary_of(tmp_path / "whole")["skipped_steps"] < 20
    assert worst_error(tmp_path / "sharded", tmp_path / "whole") < 0.01


def test_a_run_that_diverges_names_the_layer_although_ranks_have_unequal_shares(run_ranks):
    settings = "model={name: mlp, hidden: [3]}", "optimizer.lr=1e30", "schedule=constant"
    shares = "train.batch_size=3", "train.norm_group=1", "train.micro_batch=1", "data.augment=[]"
    command = "-m", "distnet", "train", "digits.yaml", "device=cpu", "train.shard=parameters"
    errors = run_ranks(2, *command, *settings, *shares, code=1).stderr
    assert "The first values at fault come from" in errors


def test_an_exact_run_has_the_same_bits_from_four_sharded_ranks_to_three_and_one(
    train_all, tmp_path
):
    names = "lamb", "muon"

    def runs(kind, *settings):
        exact = "train.exact=true", "schedule=constant", *settings
        return {f"{name}-{kind}": with_optimizer(name, *exact) for name in names}

    train_all(4, runs("moved", "train.shard=parameters", "train.steps=5"))
    train_all(3, runs("moved", "train.shard=optimizer", "train.steps=12"))
    for name in names:
        assert summary_of(tmp_path / f"{name}-moved")["strategy"]["shard_ranks"] == 3
    train_all(1, runs("moved") | runs("alone"))
    for name in names:
        moved = tmp_path / f"{name}-moved"
        assert "Resuming from" in (moved / "logs/rank-0.log").read_text(), name
        assert bits_of(moved) == bits_of(tmp_path / f"{name}-alone"), name
        assert not list(moved.glob("model-*")), name
