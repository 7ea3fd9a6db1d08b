"""The launchers' files that no test can run."""

import shlex
from pathlib import Path

import pytest
import yaml

LAUNCHERS = Path(__file__).parents[2] / "launchers"


def test_ray_accepts_the_cluster_file():
    configs = pytest.importorskip("ray.autoscaler._private.util", reason="Ray is not installed")
    config = yaml.safe_load((LAUNCHERS / "ray-cluster.yaml").read_text())
    filled = configs.fillout_defaults(config)
    configs.validate_config(filled)
    assert filled["available_node_types"]["head"]["resources"] == {"CPU": 0}


def test_no_node_gets_rays_default_machine_image():
    aws = pytest.importorskip("ray.autoscaler._private.aws.config", reason="needs Ray and boto3")
    config = yaml.safe_load((LAUNCHERS / "ray-cluster.yaml").read_text())
    aws._check_ami(config)
    images = {kind["node_config"]["ImageId"] for kind in config["available_node_types"].values()}
    assert images.isdisjoint(aws.DEFAULT_AMI.values())


def test_the_image_has_the_libraries_through_which_nccl_reaches_infiniband():
    instructions = (LAUNCHERS / "Dockerfile").read_text().replace("\\\n", " ")
    packages = instructions.partition("apt-get install")[2].partition("&&")[0].split()
    assert {"libibverbs1", "ibverbs-providers"} <= set(packages)


def test_the_kubernetes_job_gives_options_and_settings_that_exist(run_ranks):
    job = yaml.safe_load((LAUNCHERS / "kuberay-job.yaml").read_text())
    # distnet reads the options and all other settings before it minds this one.
    command = *shlex.split(job["spec"]["entrypoint"]), "train.norm_group=7"
    assert "should divide train.batch_size" in run_ranks(1, "-m", *command, code=2).stderr
