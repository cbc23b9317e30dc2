import os
import shutil

import pytest
from workspace.folder import processes_in

from nursery_sup.workspace import limits


@pytest.fixture(params=["ripgrep", "built-in"])
def engine(request, monkeypatch):
    if request.param == "built-in":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("rg"):
        pytest.skip("needs ripgrep")
    return request.param


async def test_both_engines_find_the_same(folder, engine, tmp_path):
    (tmp_path / "outside").write_text("pin(x)\n")
    (folder.path / "link").symlink_to(tmp_path / "outside")
    (folder.path / "up").symlink_to(tmp_path)
    os.mkfifo(folder.path / "pipe")
    folder.write(".gitignore", "build/\n*.log\n!keep.log\n")
    for name in ("build/a.py", "sub/a.log", ".git/config", "node_modules/a.js", "sub/keep.log", ".hidden"):
        folder.write(name, "pin(x)\n")
    folder.write("blob", b"\0\1\2\3 pin(x)\n")
    folder.write("-odd\nname:1.js", b"caf\xe9 pin(x)\r\n")
    folder.write("sub/wide.py", "first\r\nPIN(x) --version\r\n".encode("utf-16"))

    async def found(**arguments):
        data = await folder.data("search_files", **arguments)
        assert data["engine"] == engine
        return [tuple(match.values()) for match in data["matches"]]

    odd, wide = ("-odd\nname:1.js", 1, "café pin(x)"), ("sub/wide.py", 2, "PIN(x) --version")
    assert await found(pattern="pin(") == [odd, (".hidden", 1, "pin(x)"), ("sub/keep.log", 1, "pin(x)")]
    assert await found(pattern=r"p.n\(x\)( --\w+)?$", regex=True, ignore_case=True, glob="*.{js,py}") == [
        odd,
        wide,
    ]
    assert await found(pattern="--version") == [wide]
    assert await found(path="sub") == [("sub/keep.log",), ("sub/wide.py",)]
    assert await found(pattern="pin", glob="*.rs") == []
    assert "cannot search" in await folder.refused("search_files", pattern="(", regex=True)


async def test_an_accent_is_found_in_every_encoding(folder):
    for encoding in ("latin-1", "utf-16", "utf-8-sig"):
        folder.write(encoding, "café\n".encode(encoding))
    assert (await folder.call("search_files", pattern="é")).text.count(":1:café") == 3


async def test_matches_come_in_pages_and_long_lines_are_cut(folder, engine):
    folder.write("a", "pin\n" * 200 + "pin" + "x" * 5000 + "\n")
    assert (await folder.call("search_files", pattern="pin")).text.endswith("call again with offset=200.]")
    rest = await folder.data("search_files", pattern="pin", offset=200)
    assert ([len(match["text"]) for match in rest["matches"]], rest["next_offset"]) == ([300], None)


async def test_a_search_that_says_too_much_is_cut_short(folder, engine, monkeypatch):
    monkeypatch.setattr(limits, "PROGRAM_BYTES", 100)
    folder.write("a", "pin\n" * 100_000)
    assert "narrow the search" in (await folder.call("search_files", pattern="pin")).text


async def test_a_runaway_pattern_is_killed(folder, monkeypatch):
    monkeypatch.setattr(limits, "PROGRAM_SECONDS", 0.5)
    folder.write("a", "a" * 100)
    assert "was stopped" in await folder.refused("search_files", pattern="(a+)+b", regex=True, path="a")
    assert processes_in(folder.path) == []


async def test_what_cannot_be_an_argument_is_refused(folder):
    assert "over 120,000 bytes" in await folder.refused("search_files", pattern="x" * 120_001)
