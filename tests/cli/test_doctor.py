"""distnet doctor."""

import json

from distnet.doctor.ranks import Rank, problems_among


def findings(result):
    return {found["name"]: found for found in json.loads(result.stdout)["software"]}


def test_what_is_missing_comes_with_its_command_and_what_is_broken_fails(
    distnet, tmp_path, monkeypatch
):
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    without = {"CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": str(tmp_path), "CC": "false"}
    found = findings(distnet("doctor", "--json", env=without, code=1))
    states = {name: found[name]["state"] for name in ("MPI", "C compiler")}
    assert states == {"MPI": "works", "C compiler": "broken"}
    for name in ("NVIDIA driver", "CUDA", "cuDNN", "NCCL", "OpenCL"):
        assert found[name]["state"] == "missing"
        assert " install " in found[name]["detail"]


def test_the_libraries_of_a_device_work(distnet, device, tmp_path):
    found = findings(distnet("doctor", "--json", env={"OCL_ICD_VENDORS": str(tmp_path)}))
    needed = ["NVIDIA driver", "CUDA", "cuDNN", "NCCL"] if device == "cuda" else ["C compiler"]
    assert [found[name]["state"] for name in needed] == ["works"] * len(needed)


def test_ranks_are_listed_and_their_all_reduce_is_timed(distnet, device):
    result = distnet("doctor", "--workers=2", "--device", device, "--json", code=None)
    report = json.loads(result.stdout)
    assert [rank["local_rank"] for rank in report["ranks"]] == [0, 1]
    gpus = [rank["gpu"] for rank in report["ranks"]]
    assert result.returncode == len(report["problems"]) == (device == "cuda" and gpus[0] == gpus[1])
    assert [link["library"] for link in report["links"]] == ["MPI", "NCCL"][
        : 1 + (device == "cuda")
    ]
    for link in report["links"]:
        assert [timing["bytes"] for timing in link["timings"]] == [4, 2**10, 2**15, 2**20, 2**24]


def test_a_shared_gpu_and_other_versions_are_problems():
    ranks = [
        Rank(0, "a", 0, "H100", "GPU-1", {"nccl": "2.28.0"}),
        Rank(1, "a", 1, "H100", "GPU-1", {"nccl": "2.28.0"}),
        Rank(2, "b", 0, "H100", "GPU-2", {"nccl": "2.27.0"}),
    ]
    assert list(problems_among(ranks)) == [
        "GPU-1 is shared by ranks 0 and 1. Start one rank for each GPU.",
        "nccl differs: 2.28.0 on ranks 0 and 1; 2.27.0 on rank 2.",
    ]
