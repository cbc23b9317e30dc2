import shutil
import subprocess

import pytest

from nursery_sup.agent.proposal import Proposal

FILES = {
    "plain.py": (b"a = 1\nb = 2\n", b"a = 1\nb = 3\n"),
    "no newline.txt": (b"a = 1\nb = 2", b"a = 1\nb = 3"),
    "windows.py": (b"\xef\xbb\xbfa = 1\r\nb = 2\r\n", b"\xef\xbb\xbfa = 1\r\nb = 3\r\n"),
    "latin.ini": (b"caf\xe9\x0c\na = 1\nb = 2\n", b"caf\xe9\x0c\na = 1\nb = 3\n"),
}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_diff_applies_byte_for_byte_and_no_file_is_touched(tmp_path):
    proposal = Proposal(str(tmp_path))
    for name, (before, _) in FILES.items():
        (tmp_path / name).write_bytes(before)
        proposal.change(name, "a = 1\nb = 2", "a = 1\nb = 9")
        proposal.change(str(tmp_path / name), "9", "3")
        assert (tmp_path / name).read_bytes() == before
    proposal.change("new/file.txt", "", "hello\n")
    diff = proposal.diff().encode(errors="surrogateescape")
    subprocess.run(["git", "apply"], input=diff, cwd=tmp_path, check=True, capture_output=True)
    assert {name: (tmp_path / name).read_bytes() for name in FILES} == {n: f[1] for n, f in FILES.items()}
    assert (tmp_path / "new/file.txt").read_text() == "hello\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("app.py", "prot = 1", "x", "The nearest line is: port = 1"),
        ("app.py", " = ", "=", "occurs 2 times"),
        ("app.py", "", "x", "is empty"),
        ("app.py", "port = 1", "port = (", "would no longer parse"),
        ("new.yaml", "", "a: [", "would no longer parse"),
        ("gone.py", "a", "b", "there is no file"),
        ("../outside.txt", "", "x", "outside the workspace"),
        (".git/config", "", "x", "git's own files"),
        ("large.txt", "x", "y", "larger than 1 MB"),
    ],
)
def test_a_change_that_cannot_be_made_says_why_and_adds_nothing(tmp_path, path, old, new, message):
    (tmp_path / "app.py").write_text("port = 1\nhost = 2\n")
    (tmp_path / "large.txt").write_text("x" * 1_000_001)
    proposal = Proposal(str(tmp_path))
    with pytest.raises(ValueError, match=message):
        proposal.change(path, old, new)
    assert list(proposal.failures()) == ["proposal"]
