import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml
from daemon.project import eventually
from deploy.sample import ODD, SECRET, holds_no_secret, write_tree

from nursery_sup import Schedule
from nursery_sup.config import load
from nursery_sup.deploy.calendar import five_fields

VALIDATOR = shutil.which(
    "kubernetes-validate", path=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
)


@pytest.fixture
def objects(project):
    write_tree(project)
    text = project.run("export", "kubernetes", "--folder", project.folder)
    (project.folder / "objects.yaml").write_text(text)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}


def mounted(objects, name, folder):
    (path := folder / f"{name}.yaml").write_text(objects["ConfigMap", name]["data"]["nursery.yaml"])
    return path


@pytest.mark.skipif(not VALIDATOR, reason="kubernetes-validate is not installed")
def test_the_objects_are_valid(project, objects):
    ended = subprocess.run([VALIDATOR, "--strict", project.folder / "objects.yaml"], capture_output=True)
    assert ended.returncode == 0, ended.stdout
    assert ended.stdout.count(b"passed for resource") == len(objects)


def test_the_tree_is_cut_only_where_children_are_independent(objects, tmp_path):
    parts = {}
    for kind, name in objects:
        if kind not in ("ConfigMap", "Service"):
            secrets = dict.fromkeys(("API_KEY", "DB_PASSWORD", "MAIL"), "x")
            root = load(mounted(objects, name, tmp_path), environment=secrets).spec
            parts[name] = kind, [child.name for child in root.children]
    assert parts == {
        "app-reporter": ("Deployment", ["reporter"]),
        "app-backup": ("CronJob", ["backup"]),
        "app-front-web-app": ("Deployment", ["Web_App"]),
        "app-pipeline": ("Deployment", ["pipeline"]),
        "app-api": ("Deployment", ["migrate", "api"]),
        "app-seed": ("Job", ["seed"]),
        "app-poll": ("Deployment", ["poll"]),
    }


def test_replicas_probes_limits_timeouts_and_times_carry_over_but_no_secret(project, objects):
    web = objects["Deployment", "app-front-web-app"]["spec"]
    pod = web["template"]["spec"]
    [container] = pod["containers"]
    assert (web["replicas"], pod["terminationGracePeriodSeconds"]) == (3, 25)
    assert container["readinessProbe"]["httpGet"] == {"path": "/up", "port": 8000, "scheme": "HTTP"}
    health = {"tcpSocket": {"port": 8000}, "periodSeconds": 7, "timeoutSeconds": 5, "failureThreshold": 2}
    assert container["livenessProbe"] == health
    assert container["resources"] == {"limits": {"memory": "196Mi"}}
    assert {each["name"] for each in container["env"] if "valueFrom" in each} == {"DB_PASSWORD", "MAIL"}
    backup = objects["CronJob", "app-backup"]["spec"]
    assert (backup["schedule"], backup["timeZone"]) == ("0 3 * * 0,5,6", "Europe/Paris")
    assert holds_no_secret(project.read("objects.yaml"))
    assert 'it no longer waits for "reporter"' in project.read("objects.yaml")


def test_what_a_pod_mounts_runs_with_its_text_intact(project, objects, tmp_path):
    project.spawn("run", mounted(objects, "app-reporter", tmp_path), env={"API_KEY": SECRET})
    assert json.loads(eventually(lambda: project.read("seen.json")))[1:] == [ODD, ODD, SECRET]


def test_a_job_ends_with_its_child_and_has_its_code(project, objects, tmp_path):
    project.run("run", mounted(objects, "app-backup", tmp_path))
    assert project.read("backup.txt") == "done\n"
    project.run("run", mounted(objects, "app-seed", tmp_path), code=7)


def test_a_root_whose_children_restart_together_stays_whole(project):
    project.write("strategy: one_for_all\nchildren: [{name: a, command: a, replicas: 2}]")
    config, deployment = yaml.safe_load_all(project.run("export", "kubernetes"))
    assert deployment["spec"]["replicas"] == 1
    assert yaml.safe_load(config["data"]["nursery.yaml"])["children"][0]["replicas"] == 2


@pytest.mark.parametrize(
    ("schedule", "fields"),
    [
        (Schedule(every=600), "*/10 * * * *"),
        (Schedule(every=420), None),
        (Schedule("0 5 4 * * 7"), "5 4 * * 0"),
        (Schedule("30 5 4 * * *"), None),
        (Schedule("0 0 */2 * mon"), None),
    ],
)
def test_a_schedule_moves_to_the_cluster_only_if_its_times_stay(schedule, fields):
    assert five_fields(schedule) == fields
