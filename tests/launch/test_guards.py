"""Ranks that outlive another hear of its death, and get a bounded time to save."""

import json
import re
import socket
import sys
from contextlib import closing
from pathlib import Path

import pytest

from distnet.launch import run_ranks
from distnet.launch.codes import Crashed
from distnet.launch.guards import Guards

SURVIVORS = str(Path(__file__).with_name("survivors.py"))


@pytest.mark.parametrize("conduct", ["save", "hang"])
def test_survivors_hear_of_a_death_and_are_killed_unless_one_saves(conduct, capfd):
    with pytest.raises(Crashed):
        run_ranks([sys.executable, SURVIVORS, conduct], 3)
    output = capfd.readouterr().out
    hearers = re.findall(r"Rank (\d) hears: Rank 1 \(.*\) is dead: signal 9 killed it", output)
    assert sorted(hearers) == ["0", "2"]
    assert ("Saved." in output) == (conduct == "save")


@pytest.mark.parametrize("said", [b"", b"guess 1 1 host\nended -9\n", b"x" * 2000])
def test_a_connection_without_the_token_is_not_taken_for_a_rank(said):
    with closing(Guards("127.0.0.1")) as guards:
        (settings,) = map(json.loads, guards.variables.values())
        address = settings["host"], settings["port"]
        with socket.create_connection(address) as rank:
            rank.sendall(f"{settings['token']} 0 1 host\n".encode())
            with socket.create_connection(address) as stranger:
                stranger.sendall(said)
            for _ in range(5):
                guards.serve(0.01)
            with pytest.raises(BlockingIOError):
                rank.recv(1, socket.MSG_DONTWAIT)
