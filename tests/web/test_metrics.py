import re
import shutil
import subprocess

import pytest
import trio
import yaml
from daemon.project import eventually
from prometheus_client.parser import text_string_to_metric_families
from web.served import Reporter, app, serve

from nursery_sup import FunctionProbe, ProcessSpec, Schedule, TaskSpec
from nursery_sup.web.metrics import METRICS

ODD_NAME = 'a"b\\c{d="e"} é'
FIGURES = {"calls": 7, "errors": 2, "latency_seconds": 0.25, "queue_depth": 3, "In Use": 1, "note": "text"}

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


def scrape(site):
    """The samples by name, then path, then the values of any other labels."""
    samples = {}
    for family in text_string_to_metric_families(site.http.get("/metrics").text):
        for name, labels, value, *_ in family.samples:
            assert labels.pop("tree") == "app"
            samples[name.removeprefix("nursery_sup_"), labels.pop("path", None), *labels.values()] = value
    return samples


def promtool(*words, **options):
    result = subprocess.run(["promtool", *words], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_kill_shows_as_its_cause_a_restart_and_a_spent_limit(site):
    assert scrape(site)["exits_total", "line/second", "killed"] == 0
    site.tree.signal("line/second", "KILL")
    eventually(lambda: site.tree.status("line/third").restarts and site.tree.wait_ready("line/third"))
    samples = scrape(site)
    assert samples["exits_total", "line/second", "killed"] == samples["restarts_total", "line/second"] == 1
    assert samples["exits_total", "line/third", "stopped"] == 1
    assert (samples["restart_limit_used", "line"], samples["restart_limit", "line"]) == (1, 3)
    assert (samples["state", "/", "running"], samples["state", "/", "failed"]) == (1, 0)
    assert samples["memory_bytes", "echo"] > 1e6


def test_a_failed_health_check_and_a_crash_are_different_causes():
    async def sick():
        return False

    probe = FunctionProbe(sick, interval=0.05, failures=1)
    with serve(app(TaskSpec("sick", trio.sleep_forever, health=probe, restart="never"))) as site:
        site.tree.crash("task")
        site.tree.wait_stopped("sick")
        samples = scrape(site)
    assert (samples["exits_total", "sick", "unhealthy"], samples["exits_total", "sick", "crashed"]) == (1, 0)
    assert samples["exits_total", "task", "crashed"] == 1


def test_jobs_and_workers_have_their_figures():
    failing = ProcessSpec("failing", "false", schedule=Schedule(every=86400))
    with serve(app(failing, Reporter("pool", FIGURES))) as site:
        site.call("trigger", path="job", wait=True)
        site.tree.trigger("failing")
        samples = eventually(lambda: (found := scrape(site))["job_failures_total", "failing"] and found)
    assert (
        samples["job_last_success_timestamp_seconds", "job"] < samples["next_start_timestamp_seconds", "job"]
    )
    assert ("job_last_success_timestamp_seconds", "failing") not in samples
    assert {key[0]: value for key, value in samples.items() if key[0].startswith("worker")} == {
        "worker_calls_total": 7,
        "worker_errors_total": 2,
        "worker_latency_seconds": 0.25,
        "worker_queue_depth": 3,
        "worker_in_use": 1,
    }


def test_a_removed_child_leaves_no_series_but_its_crash_is_counted(site):
    site.tree.add(TaskSpec("brief", trio.sleep_forever, restart="temporary"))
    site.tree.crash("brief")
    samples = scrape(site)
    assert not [key for key in samples if key[1] == "brief"]
    assert samples["events_total", None, "crashed"] == 1


@needs_promtool
def test_promtool_accepts_every_metric_and_an_odd_name():
    with serve(app(Reporter(ODD_NAME, FIGURES))) as site:
        site.call("trigger", path="job", wait=True)
        text = site.http.get("/metrics").text
        samples = scrape(site)
    promtool("check", "metrics", input=text)
    assert {key[0] for key in samples} >= set(METRICS)
    assert samples["state", ODD_NAME, "running"] == 1


def test_the_rules_and_the_manual_agree_with_the_metrics(repository):
    used = re.findall(r"nursery_sup_(\w+)", (repository / "examples/alert-rules.yml").read_text())
    assert set(used) <= set(METRICS)
    manual = (repository / "docs/web.md").read_text()
    assert [name for name in METRICS if f"`{name}`" not in manual] == []


@needs_promtool
def test_promtool_accepts_the_rules_and_one_fires(repository, tmp_path):
    rules = repository / "examples/alert-rules.yml"
    promtool("check", "rules", rules)
    series = 'nursery_sup_exits_total{tree="app",path="db",cause="killed"}'
    alert = {
        "exp_labels": {"tree": "app", "path": "db", "cause": "killed", "severity": "warning"},
        "exp_annotations": {
            "summary": "db of app was killed by a signal",
            "description": "If nobody sent it, look for the kernel's out-of-memory killer.",
        },
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": series, "values": "0 0 0 1 1"}],
        "alert_rule_test": [
            {"eval_time": "2m", "alertname": "ChildKilled", "exp_alerts": []},
            {"eval_time": "4m", "alertname": "ChildKilled", "exp_alerts": [alert]},
        ],
    }
    shutil.copy(rules, tmp_path)
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [rules.name], "tests": [case]}))
    promtool("test", "rules", "test.yml", cwd=tmp_path)
