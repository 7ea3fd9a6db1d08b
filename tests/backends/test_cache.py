"""The disk cache makes each file once, whole, however many processes ask for it."""

import resource
import subprocess
import sys

import pytest

from distnet.backends.cache import cache_folder, cache_path, cached, cached_json

# Says that it is ready, waits for its input to close, then asks for a file that is slow to make.
CONTENDER = """
import sys
import time

from distnet.backends.cache import cache_path, cached

def make():
    print("made", flush=True)
    time.sleep(float(sys.argv[1]))
    return b"first half\\nsecond half\\n"

print("ready", flush=True)
sys.stdin.read()
print(cached(cache_path("notes", ["contended"], ".txt"), make).decode(), end="")
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def note(key, text):
    return cached(cache_path("notes", key, ".txt"), text.encode).decode()


def start_contender(seconds_to_make):
    command = [sys.executable, "-c", CONTENDER, str(seconds_to_make)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_file_is_made_only_the_first_time(cache):
    note(["a"], "first")
    assert len(list(cache.glob("notes/*.txt"))) == 1
    assert note(["a"], "second") == "first"


def test_keys_that_join_to_the_same_text_name_different_files():
    assert note(["ab", "c"], "one") != note(["a", "bc"], "other")


def test_the_default_folder_is_the_users_own(tmp_path, monkeypatch):
    monkeypatch.delenv("DISTNET_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "distnet"


def test_a_failed_attempt_leaves_nothing_but_its_lock(cache):
    def fail():
        raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        cached(cache_path("notes", ["a"], ".txt"), fail)
    assert {path.suffix for path in (cache / "notes").iterdir()} <= {".lock"}
    assert note(["a"], "whole") == "whole"


def test_of_several_processes_one_makes_the_file_and_all_read_it_whole():
    contenders = [start_contender(seconds_to_make=0.3) for _ in range(4)]
    for contender in contenders:
        assert contender.stdout.readline() == "ready\n"
    for contender in contenders:
        contender.stdin.close()
    outputs = []
    for contender in contenders:
        with contender:
            outputs.append(contender.stdout.read())
    whole = "first half\nsecond half\n"
    assert sorted(outputs) == [whole, whole, whole, "made\n" + whole]


def test_a_process_that_is_killed_while_making_a_file_holds_nobody_up():
    with start_contender(seconds_to_make=60) as contender:
        contender.stdin.close()
        assert contender.stdout.readline() == "ready\n"
        assert contender.stdout.readline() == "made\n"
        contender.kill()
    assert note(["contended"], "whole") == "whole"


def test_a_cache_that_cannot_be_written_is_done_without_and_named_once(cache, caplog):
    cache.write_text("A file in the folder's place stops root too, which permissions do not.")
    assert [note(["a"], "first"), note(["a"], "second")] == ["first", "second"]
    assert caplog.text.count("DISTNET_CACHE") == 1


def test_a_full_cache_keeps_no_part_of_a_file(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        assert len(note(["a"], "x" * 2**21)) == 2**21
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.suffix for path in (cache / "notes").iterdir()} == {".lock"}


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda x: x[:-1], lambda x: x.replace(b"[1", b"[7")]
)
def test_a_damaged_choice_is_made_again_and_kept(cache, damage):
    cached_json("choices", ["a"], lambda: [1, 2])
    (path,) = cache.glob("choices/*.json")
    path.write_bytes(damage(path.read_bytes()))
    assert cached_json("choices", ["a"], lambda: [3, 4]) == [3, 4]
    assert cached_json("choices", ["a"], lambda: [5, 6]) == [3, 4]


def test_a_warm_cache_is_read_without_writing_to_it(cache):
    note(["a"], "first")
    path = cache_path("notes", ["a"], ".txt")
    path.with_suffix(".txt.lock").unlink(missing_ok=True)
    note(["a"], "second")
    assert list((cache / "notes").iterdir()) == [path]
