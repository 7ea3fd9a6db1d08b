"""The toolchain compiles each source once for each CPU, and explains what it cannot do."""

import shlex
import subprocess
import sys

import pytest

from distnet.backends.cpu import toolchain
from distnet.backends.cpu.toolchain import build_library, find_compiler
from distnet.errors import Refused

SOURCE = "int answer(void) { return 42; }"

needs_compiler = pytest.mark.skipif(find_compiler() is None, reason="needs a C compiler")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def count_compilations(tmp_path, monkeypatch):
    """Puts a wrapper that keeps a log in front of the compiler, as one does with ccache."""
    wrapper, log = tmp_path / "a wrapper", tmp_path / "log"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\nexec "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", f"{shlex.quote(str(wrapper))} {find_compiler()}")
    return lambda: log.read_text().count("-shared")


@needs_compiler
def test_compiled_code_runs_on_openmp_threads():
    source = """
    int count_threads(int wanted) {
        int count = 0;
    #pragma omp parallel num_threads(wanted) reduction(+ : count)
        count++;
        return count;
    }
    """
    assert build_library(source).count_threads(3) == 3


@needs_compiler
def test_only_a_new_source_or_new_flags_are_compiled(count_compilations):
    source = "int answer(void) { return ANSWER; }"
    assert build_library(source, ["-DANSWER=1"]).answer() == 1
    assert build_library(source, ["-DANSWER=1"]).answer() == 1
    assert count_compilations() == 1
    assert build_library(source, ["-DANSWER=2"]).answer() == 2
    assert build_library(SOURCE, ["-DANSWER=2"]).answer() == 42


@needs_compiler
def test_unlike_processors_do_not_share_a_library(count_compilations, monkeypatch):
    build_library(SOURCE)
    monkeypatch.setattr(toolchain, "_cpu_identity", lambda: "another processor")
    build_library(SOURCE)
    assert count_compilations() == 2


@needs_compiler
def test_processes_that_start_together_compile_once(count_compilations):
    program = (
        "from distnet.backends.cpu.toolchain import build_library\n"
        f"print(build_library({SOURCE!r}).answer())"
    )
    command = [sys.executable, "-c", program]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == ["42\n"] * 3
    assert count_compilations() == 1


@needs_compiler
def test_a_failed_compilation_shows_the_compilers_message():
    with pytest.raises(Refused, match=r"(?s)The C compiler failed.*undeclared_name"):
        build_library("int answer(void) { return undeclared_name; }")


@needs_compiler
def test_a_library_that_is_cut_short_is_built_again(cache, tmp_path, monkeypatch):
    build_library(SOURCE)
    (library,) = cache.glob("cpu/*.so")
    # The loader remembers paths, so the damaged file goes in a second cache.
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu" / library.name).write_bytes(library.read_bytes()[:5000])
    monkeypatch.setenv("DISTNET_CACHE", str(tmp_path))
    assert build_library(SOURCE).answer() == 42
    assert (tmp_path / "cpu" / library.name).stat().st_size == library.stat().st_size


@needs_compiler
def test_libraries_load_without_a_cache(cache):
    cache.write_text("A file is in the way.")
    assert [build_library(SOURCE.replace("42", str(x))).answer() for x in (1, 2)] == [1, 2]


@pytest.mark.parametrize("variable", ["CC", "PATH"])
def test_a_missing_compiler_is_refused_with_a_remedy(variable, tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "nothing"))
    assert find_compiler() is None
    with pytest.raises(Refused, match="No C compiler was found"):
        build_library(SOURCE)


def test_a_command_with_an_open_quote_is_refused(monkeypatch):
    monkeypatch.setenv("CC", "gcc '-O2")
    with pytest.raises(Refused, match="CC is not a valid command"):
        find_compiler()


def test_a_compiler_that_cannot_start_is_refused(tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.write_text("not a program")
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    with pytest.raises(Refused, match="Cannot start the C compiler"):
        build_library(SOURCE)
