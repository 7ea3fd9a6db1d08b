"""The shipped config for the speed record says what the published recipe says."""

import pytest

from distnet.config import load_config

STEPS_PER_EPOCH = 25


def test_its_settings_for_a_mean_loss_equal_the_recipes_for_a_sum():
    config = load_config("cifar10-fast.yaml")
    model, batch = config.model.build((32, 32, 3), 10), config.train.batch_size
    schedule = config.schedule.build(config.train.epochs * STEPS_PER_EPOCH)
    optimizer = config.optimizer.build(model.parameters(), schedule)

    for name, own in optimizer.settings.items():
        if ".conv" in name:
            assert (own["lr"], own["momentum"], own["weight_decay"]) == (0.24, 0.6, 0)
            continue
        rate = 0.67 if name == "head.weight" else 0.053
        assert own["lr"] / batch == pytest.approx(rate)
        assert own["weight_decay"] * batch == pytest.approx(0.004 / rate, rel=1e-4)
        assert own["momentum"] == 0.85
        assert own["until"] == (3 / config.train.epochs if name == "whiten.bias" else None)
    assert not optimizer.settings["head.weight"]["orthogonalize"]
