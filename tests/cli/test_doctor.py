"""distnet doctor."""

import json

import pytest

from distnet.doctor.pairs import Pair, pair_rounds, slow_links
from distnet.doctor.ranks import problems_among
from distnet.doctor.report import Rank
from distnet.doctor.traffic import uses_tcp

# Rank 1 sends one wrong element in the middle of large messages, as a bad adapter would.
WITH_A_FAULTY_RANK = """
from distnet import cli, comm

comm.world()
from distnet.comm import host

def corrupting(ranks, op, source, result, run=host.run_collective):
    if source.size > 2**20:
        source = source.copy()
        source[source.size // 2] += 1
    run(ranks, op, source, result)

if comm.world().rank == 1:
    host.run_collective = corrupting
cli.main()
"""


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


def test_the_rank_behind_wrong_sums_is_named(run_ranks):
    result = run_ranks(3, "-c", WITH_A_FAULTY_RANK, "doctor", "--device=cpu", code=1)
    assert "gives wrong sums on ranks 0, 1 and 2." in result.stdout
    assert "Sums are wrong over every link of rank 1 on" in result.stdout
    assert result.stdout.count("Sums are wrong") == 1


def test_a_throttled_gpu_is_named_and_one_of_another_kind_is_not():
    speeds = [("H100", 50), ("H100", 30), ("H100", 48), ("A100", 19)]
    ranks = [
        Rank(rank, "a", rank, kind, f"GPU-{rank}", {}, flops=flops)
        for rank, (kind, flops) in enumerate(speeds)
    ]
    (problem,) = problems_among(ranks)
    assert problem.startswith("Rank 1 on a is slow: it computes at 62% of the others' speed.")


@pytest.mark.parametrize("hosts", ["aaa", "aaaa", "abc", "aaaabbb", "abcabcabc", "a" * 8 + "b" * 8])
def test_every_rank_is_paired_on_its_host_and_with_another_but_never_twice_at_once(hosts):
    rounds = pair_rounds(hosts)
    assert len(rounds) <= 6
    for pairs in rounds:
        assert len({rank for pair in pairs for rank in pair}) == 2 * len(pairs)
    pairs = [pair for pairs in rounds for pair in pairs]
    assert len(set(pairs)) == len(pairs)
    for rank, host in enumerate(hosts):
        partners = [hosts[sum(pair) - rank] for pair in pairs if rank in pair]
        assert partners.count(host) == min(2, hosts.count(host) - 1)
        others = sum(hosts.count(x) > hosts[:rank].count(host) for x in set(hosts) - {host})
        assert len(partners) - partners.count(host) == min(2, others)


@pytest.mark.parametrize(
    ("hosts", "slow", "culprits"),
    [
        ("aaaa", {(0, 1), (1, 2)}, ["every link of rank 1 on a"]),
        ("aaaa", {(2, 3)}, ["the link from rank 2 on a to rank 3 on a"]),
        ("aaaa", {(1, 2), (0, 3)}, []),
        ("aabb", {(1, 3)}, ["the link from rank 1 on a to rank 3 on b"]),
        ("aabbcc", {(0, 2), (2, 4), (1, 3), (3, 5)}, ["every link of ranks 2 and 3 on b"]),
        ("aabb", {(0, 2), (1, 3)}, []),
    ],
)
def test_a_slow_link_is_one_that_others_of_its_kind_far_outrun(hosts, slow, culprits):
    pairs = [
        Pair(ranks, hosts[ranks[0]] != hosts[ranks[1]], 1e9 if ranks in slow else 2e10, True)
        for pairs in pair_rounds(hosts)
        for ranks in pairs
    ]
    problems = slow_links(pairs, hosts)
    assert [problem.partition("over ")[2].partition(":")[0] for problem in problems] == culprits


@pytest.mark.parametrize(
    ("transports", "is_tcp"),
    [
        (["NET/Socket", "P2P", "RDMA over mlx5_0:1"], True),
        (["NET/IB", "P2P", "TCP over eth0"], False),
        (["RDMA over mlx5_0:1", "TCP over ib0"], True),
        (["RDMA over mlx5_0:1", "TCP over eth0"], False),
        (["TCP over lo"], False),
    ],
)
def test_tcp_is_told_from_rdma_also_when_it_runs_over_infiniband(transports, is_tcp):
    assert uses_tcp(transports) == is_tcp
