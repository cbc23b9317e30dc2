import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from workspace.folder import Folder

from nursery_sup.tree.errors import StorageError
from nursery_sup.workspace import limits

SETTINGS = 'fix = true\nextend-exclude = ["made"]\n[lint]\nselect = ["F"]\n'
UNTIDY = "import os\nx = {  'café':1 }\n"


def restore(folder, name):
    Path(folder.workspace.state).mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(f"{folder.workspace.state}/{name}.sqlite")) as database:
        database.executescript(Path(__file__).with_name(f"{name}-1.sql").read_text())


async def test_lint_gives_findings_and_changes_nothing_whatever_the_settings_say(folder):
    folder.write("ruff.toml", SETTINGS)
    for name in ("-a.py", "made/b.py"):
        folder.write(name, UNTIDY)
    answer = await folder.call("lint_code")
    assert answer.text == "FAILED: 1 finding. fix_code can fix 1.\n-a.py:1:8: F401 `os` imported but unused"
    assert (answer.data["passed"], answer.data["findings"][0]["end_column"]) == (False, 10)
    assert folder.read("-a.py") == UNTIDY.encode()
    assert (await folder.data("lint_code", paths=["-a.py"], rules=["E501"]))["passed"]
    assert "NOPE" in await folder.refused("lint_code", rules=["NOPE"])
    assert "No such file" in await folder.refused("lint_code", paths=["typo.py"])
    assert "not a Python file" in await folder.refused("format_code", paths=["ruff.toml"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
async def test_fix_and_format_keep_the_form_of_a_file(folder, encoding):
    folder.write("ruff.toml", SETTINGS)
    folder.write("a.py", UNTIDY.replace("\n", "\r\n").encode(encoding)).chmod(0o755)
    assert [each["rule"] for each in (await folder.data("lint_code"))["findings"]] == ["F401"]
    fixed = await folder.data("fix_code")
    assert (fixed["changed"], fixed["passed"]) == (["a.py"], True)
    for check, key in ((True, "unformatted"), (False, "changed")):
        assert (await folder.data("format_code", check=check))[key] == ["a.py"]
    assert folder.read("a.py") == 'x = {"café": 1}\r\n'.encode(encoding)
    assert (folder.path / "a.py").stat().st_mode & 0o777 == 0o755


async def test_a_broken_file_or_a_link_that_leads_out_does_not_stop_the_rest(folder, tmp_path):
    (tmp_path / "outside.py").write_text(UNTIDY)
    (folder.path / "link.py").symlink_to(tmp_path / "outside.py")
    folder.write("broken.py", "def (\n")
    folder.write("z.py", "x=1\n")
    data = await folder.data("format_code")
    assert (data["changed"], [each.split(":")[0] for each in data["errors"]]) == (["z.py"], ["broken.py"])
    left = await folder.data("fix_code")
    assert {(each["path"], each["rule"]) for each in left["findings"]} == {("broken.py", "invalid-syntax")}
    assert (tmp_path / "outside.py").read_text() == UNTIDY


async def test_text_is_linted_fixed_and_formatted_without_a_file(folder):
    folder.write("ruff.toml", SETTINGS)
    assert (await folder.data("lint_code", text="print(y)\n"))["findings"][0]["rule"] == "F821"
    assert (await folder.data("format_code", text="x=1"))["text"] == "x = 1\n"
    fixed = await folder.data("fix_code", text="import os\nprint(y)\n")
    assert (fixed["text"], fixed["total"]) == ("print(y)\n", 1)
    assert "parse" in await folder.refused("format_code", text="def (")
    assert "over 30,000" in await folder.refused("lint_code", text="x" * 30_001)


async def test_findings_come_in_pages_and_files_are_counted(folder, monkeypatch):
    folder.write("a.py", "y\n" * 201)
    first = await folder.data("lint_code", rules=["F821"])
    rest = await folder.data("lint_code", rules=["F821"], offset=first["next_offset"])
    assert [each["line"] for each in first["findings"] + rest["findings"]] == list(range(1, 202))
    monkeypatch.setattr(limits, "CODE_FILES", 1)
    folder.write("b.py", "")
    assert "over 1 files" in await folder.refused("lint_code")


async def test_snippets_are_saved_found_and_deleted(folder, tmp_path):
    name, code = "it's 100%; DROP TABLE snippets", "print('É')\r\n"
    await folder.call("save_snippet", name=name, code=code, description="greets")
    await folder.call("save_snippet", name="retry", code="again", language="sh")
    assert "already" in await folder.refused("save_snippet", name="retry", code="lost")
    assert (await folder.data("save_snippet", name="retry", code="anew", overwrite=True))["replaced"]
    later = Folder(folder.path)
    assert (await later.call("get_snippet", name=name)).text == code
    for query, names in {"%": [name], "é GREETS": [name], "_": [], "": [name, "retry"]}.items():
        found = (await later.data("search_snippets", query=query))["snippets"]
        assert [each["name"] for each in found] == names
    assert 'Did you mean "retry"' in await later.refused("delete_snippet", name="retyr")
    assert (await later.data("delete_snippet", name="retry"))["code"] == "anew"
    assert len((await later.data("list_snippets"))["snippets"]) == 1
    assert (await Folder(tmp_path / "other").data("list_snippets"))["snippets"] == []


@pytest.mark.parametrize(
    ("part", "most"), [("name", 100), ("language", 100), ("description", 300), ("code", 20_000)]
)
async def test_a_snippet_has_limits(folder, part, most):
    snippet = {"name": "a", "code": "b"}
    assert f"over {most:,}" in await folder.refused("save_snippet", **snippet | {part: "x" * (most + 1)})
    await folder.refused("save_snippet", **snippet | {part: "\ud800"})
    await folder.call("save_snippet", **snippet | {part: "x" * most})


async def test_the_first_stored_formats_still_open(folder):
    restore(folder, "snippets")
    restore(folder, "tests")
    assert (await folder.call("get_snippet", name="greet")).text == "print('héllo')"
    run = await folder.data("get_test_run", run=7)
    assert (run["started"], run["selection"]["keyword"]) == ("2026-01-01T00:00:00.000Z", "add")
    assert await folder.outcomes() == {"test_a.py::test_add": "failed", "test_a.py::test_add_zero": "passed"}


async def test_a_damaged_store_is_named_and_left_alone(folder):
    Path(folder.workspace.state).mkdir(parents=True)
    (file := Path(folder.workspace.state, "snippets.sqlite")).write_text("junk" * 100)
    with pytest.raises(StorageError, match=r"snippets\.sqlite is damaged"):
        await folder.call("save_snippet", name="a", code="b")
    assert file.read_text() == "junk" * 100


async def test_ruffs_settings_cannot_be_used_to_read_a_file_outside(folder):
    folder.write("../key", "hunter2 is secret")
    folder.write("ruff.toml", 'extend = "../key"')
    message = await folder.refused("lint_code")
    assert "line 1" in message and "hunter2" not in message


async def test_formatting_that_writes_nothing_says_that_nothing_changed(folder):
    folder.write("a.py", "x=1")
    assert await folder.data("format_code", check=True) == {
        "changed": [],
        "unformatted": ["a.py"],
        "errors": [],
    }
    assert (await folder.data("format_code", text="x=1"))["changed"] == []
