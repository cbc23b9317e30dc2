"""The largest command, env_file and line of output."""

import pytest
from process.stage import python, tree_of

from nursery_sup import ProcessSpec, SpecError, StartFailed


async def test_the_longest_word_runs_and_a_longer_one_is_refused():
    async with tree_of(ProcessSpec("a", ["true", "x" * 131_071], ready="exit")) as tree:
        assert tree.status("a").last_exit.code == 0
    for command in (["true", "x" * 131_072], "true " + "x " * 65_536):
        with pytest.raises(SpecError, match="over 131,071 characters"):
            ProcessSpec("a", command)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("#" * (2 * 2**20 + 1), "larger than 2 MiB", id="as written"),
        pytest.param(f"A={'x' * 1024}\nB={'${A}' * 2048}", "grow past 2 MiB", id="expanded"),
    ],
)
async def test_a_huge_env_file_fails_the_start(tmp_path, text, cause):
    (tmp_path / "env").write_text(text)
    with pytest.raises(StartFailed, match=cause):
        async with tree_of(ProcessSpec("a", ["true"], env_file=tmp_path / "env")):
            pass


async def test_a_long_line_comes_in_pieces():
    async with tree_of(ProcessSpec("a", python("print('x' * 16_385)"), ready="exit")) as tree:
        assert [len(line) for line in tree.logs("a")] == [16_384, 1]
