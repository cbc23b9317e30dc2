import os
import resource
import sqlite3
import stat
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import trio
from lab import root

import nursery_sup as ns
from nursery_sup import HistorySpec, ProcessSpec, Schedule, TaskSpec, open_tree, read_history
from nursery_sup.history import tables
from nursery_sup.history.reading import read_trend
from nursery_sup.history.writing import Writer
from nursery_sup.testing import set_wall_clock


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state" / "history.sqlite"


def recorded(file, *children, **options):
    return open_tree(root(*children, restart_limit=None), services=[HistorySpec(file, **options)])


def python(name, code, **options):
    return ProcessSpec(name, [sys.executable, "-c", code], **options)


def line(text, path="a", age=0):
    return "logs", (time.time() - age, path, "stdout", text)


def write(file, entries, keep=1e9, max_size=10**9):
    with closing(Writer(str(file), keep, max_size)) as writer:
        writer.write(entries)


def texts(file, path="", **options):
    return [row["text"] for row in read_history(file, "logs", path, **options)]


async def test_runs_have_their_exit_cause_and_last_output_and_outlast_the_tree(file, lab):
    dies = python("p", "print('last words'); raise SystemExit(3)", restart="never")
    async with recorded(file, lab.task("a"), dies) as tree:
        await tree.crash("a", ValueError("\udcff"))
        await tree.wait_stopped("p")
    first, second = read_history(file, "runs", "a")
    assert (first["outcome"], first["error"]) == ("crashed", r"ValueError: \udcff")
    assert (second["outcome"], second["reason"]) == ("stopped", "the tree is stopping")
    assert second["cause"].startswith("it crashed with ValueError")
    [run] = read_history(file, "runs", "p")
    assert (run["code"], run["output"], run["started"] <= run["time"]) == (3, ["last words"], True)
    assert texts(file) == ["last words"]
    assert {"opened", "restarting", "failed", "closed"} <= {
        row["type"] for row in read_history(file, "events")
    }
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


async def test_a_running_tree_answers_up_to_this_moment_and_samples_usage(file):
    sleeper = ProcessSpec("p", "echo up; exec sleep 600", ready=ns.LogProbe("up"))
    async with recorded(file, sleeper, sample_every=0.01) as tree:
        history = tree.service("history")
        assert [row["text"] for row in await history.read("logs", "p")] == ["up"]
        while not (samples := await history.read("usage", "p")):
            pass
    assert samples[0]["memory"] > 0
    [trend] = read_trend(file, since=time.time() - 3600, until=time.time(), points=4)
    assert (trend["memory"][:3], trend["memory"][3] > 0, texts(file)) == ([None] * 3, True, ["up"])


async def test_rounds_write_by_themselves_and_an_idle_history_never_wakes(file, lab, autojump_clock):
    autojump_clock.autojump_threshold = 0.05  # The writer's thread needs real time.
    async with recorded(file, lab.task("a"), sample_every=None):
        await lab.crash("a")
        while not read_history(file, "runs"):
            await trio.sleep(1)
        await trio.sleep(10)
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == float("inf")


async def test_a_flood_is_cut_with_a_note_and_its_last_lines_are_kept(file):
    async with recorded(file, python("p", "for i in range(300000): print(i)", restart="never")) as tree:
        await tree.wait_stopped("p")
    assert texts(file, limit=2) == ["299998", "299999"]
    assert texts(file, grep="came too fast")


def test_questions_choose_by_path_time_and_plain_text(file):
    write(
        file,
        [
            line("old", age=7200),
            line("100% Done"),
            line("x_y", "a/b"),
            line("'; DROP", "a-b"),
            line("z", "a0"),
        ],
    )
    assert texts(file, "a") == ["old", "100% Done", "x_y"]
    assert texts(file, "a", since=time.time() - 3600, limit=1) == ["x_y"]
    assert texts(file, until=time.time() - 3600) == ["old"]
    assert [texts(file, grep=each) for each in ("% done", "_", "';")] == [["100% Done"], ["x_y"], ["'; DROP"]]
    assert read_history(file.with_name("none")) == []
    with pytest.raises(ns.SpecError, match='Did you mean "runs"'):
        read_history(file, "run")


def test_old_rows_go(file):
    write(file, [line("old", age=7200), line("new")])
    write(file, [], keep=3600)
    assert texts(file) == ["new"]


def test_the_file_stays_near_its_size_and_output_does_not_push_out_the_rest(file):
    with closing(Writer(str(file), 1e9, 500_000)) as writer:
        writer.write([("events", (time.time(), "a", "crashed", "a crashed", "{}"))])
        for batch in range(50):
            writer.write([line(f"{batch} {i} {'x' * 100}") for i in range(500)])
    assert file.stat().st_size < 700_000
    assert (len(read_history(file, "events")), texts(file, limit=1)[0][:6]) == (1, "49 499")


def test_a_stored_history_of_every_released_version_opens_whole(file, repository):
    for dump in sorted((repository / "tests/history").glob("history-*.sql")):
        copy = file.parent.with_name(dump.stem)
        with closing(sqlite3.connect(copy)) as database:
            database.executescript(dump.read_text())
        write(copy, [line("new")], keep=1e10)
        assert [len(read_history(copy, table)) for table in tables.COLUMNS] == [1, 1, 1, 2]
    assert dump.stem == f"history-{len(tables.HISTORY.steps)}"


@pytest.mark.parametrize("works", [True, False])
def test_a_migration_keeps_the_rows_and_happens_wholly_or_not_at_all(file, monkeypatch, works):
    write(file, [line("kept")])
    step = "CREATE TABLE notes (text); " + (
        "CREATE INDEX notes_by_text ON notes (text)" if works else "BROKEN"
    )
    monkeypatch.setattr(tables, "HISTORY", tables.HISTORY._replace(steps=[*tables.HISTORY.steps, step]))
    if works:
        write(file, [])
    else:
        with pytest.raises(ns.StorageError):
            write(file, [])
    with closing(sqlite3.connect(file)) as database:
        notes = database.execute("SELECT count(*) FROM sqlite_master WHERE name = 'notes'").fetchone()
        assert (notes, database.execute("PRAGMA user_version").fetchone()) == ((works,), (1 + works,))
    assert texts(file) == ["kept"]


@pytest.mark.parametrize(
    ("change", "words"),
    [("PRAGMA user_version = 99", "newer nursery-sup"), ("PRAGMA application_id = 0", "but not")],
)
async def test_a_newer_or_foreign_database_is_refused_and_left_as_it_is(file, lab, caplog, change, words):
    write(file, [line("theirs")])
    with closing(sqlite3.connect(file)) as database:
        database.execute(change)
    before = file.read_bytes()
    async with recorded(file, lab.task("a")) as tree:
        with pytest.raises(ns.StorageError, match=words):
            await tree.service("history").read()
        await tree.restart("a")
    assert (file.read_bytes(), caplog.text.count(words)) == (before, 1)


@pytest.mark.parametrize("keep", [0, 4096])
async def test_a_damaged_database_is_set_aside_and_a_new_one_begins(file, lab, caplog, keep):
    write(file, [line("x" * 100)] * 500)
    damaged = file.read_bytes()[:keep].ljust(file.stat().st_size, b"?")
    file.write_bytes(damaged)
    with pytest.raises(ns.StorageError, match="damaged"):
        texts(file)
    async with recorded(file, lab.task("a")):
        pass
    [aside] = file.parent.glob("*.damaged")
    assert (aside.read_bytes(), str(aside) in caplog.text) == (damaged, True)
    assert len(read_history(file, "runs", "a")) == 1


async def test_a_locked_database_stops_nothing_and_loses_nothing(file, lab, caplog):
    write(file, [])
    async with recorded(file, lab.task("a")) as tree:
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            await tree.crash("a")
            await tree.service("history").flush()
            assert "locked" in caplog.text
            assert (await tree.restart("a")).state == "running"
    assert [run["outcome"] for run in read_history(file, "runs", "a")] == ["crashed", "stopped", "stopped"]


async def test_a_disk_that_takes_no_more_stops_nothing_and_is_caught_up_with(file, lab, caplog):
    async with recorded(file, lab.task("a")) as tree:
        history, limits = tree.service("history"), resource.getrlimit(resource.RLIMIT_FSIZE)
        await history.flush()
        caplog.set_level(100, "nursery_sup")  # The limit is on pytest's own files too.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        try:
            await tree.crash("a")
            stored = len(read_history(file, "runs"))
            await history.flush()
            await tree.wait_ready("a")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (stored, len(read_history(file, "runs")), len(await history.read("runs"))) == (0, 0, 1)


async def test_an_embedded_trees_schedules_outlast_it(file):
    ran, start = trio.Event(), datetime(2027, 1, 1, tzinfo=UTC)

    async def work():
        ran.set()

    job = TaskSpec("job", work, schedule=Schedule(every=86400))
    set_wall_clock(start)
    async with recorded(file, job) as tree:
        while not tree.service("memory").all("schedule"):
            await tree.service("history").flush()
    assert (ran.is_set(), os.path.exists(f"{file}.state")) == (False, True)
    set_wall_clock(start + timedelta(days=3))
    async with recorded(file, job):
        await ran.wait()


def test_a_lack_of_descriptors_is_named_where_sqlite_only_says_that_it_cannot_open(file):
    write(file, [line("old")])
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, before[1]))
    try:
        with pytest.raises(ns.StorageError, match=r"too many open files.*ulimit"):
            write(file, [line("new")])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
