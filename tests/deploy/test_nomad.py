"""A real Nomad agent, alone in namespaces of its own: it reaches nothing, and takes its tasks along."""

import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest
from daemon.project import eventually, is_alive, read_until
from deploy.sample import JOB, ODD, REPORTER, SECRET, holds_no_secret, write_tree

AGENT = """
disable_update_check = true
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
plugin "raw_exec" {
  config { enabled = true }
}
client {
  cpu_total_compute = 4000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
"""
# As root, Nomad would make cgroups. In here it is an ordinary user, and cannot see the machine's.
UNSHARE = [
    "unshare",
    "--map-user=1000",
    "--map-group=1000",
    "--keep-caps",
    "-npf",
    "--mount-proc",
    "--kill-child",
]
ISOLATE = "ip link set lo up && mount -t tmpfs -o ro none /sys/fs/cgroup"


@pytest.fixture
def nomad(tmp_path):
    for program in ("nomad", "unshare", "nsenter", "ip"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    if subprocess.run([*UNSHARE, "sh", "-c", ISOLATE], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    (tmp_path / "agent.hcl").write_text(AGENT)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    start = f"""
        {ISOLATE} || exit
        nomad agent -dev -config agent.hcl > agent.log 2>&1 &
        echo started; wait
    """
    agent = subprocess.Popen(
        [*UNSHARE, "sh", "-c", start], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
    )

    def call(*words, check=True, input=""):
        inside = ["nsenter", "-t", str(agent.pid), "-U", "-n", "--preserve-credentials", "nomad", *words]
        ended = subprocess.run(inside, env=env, capture_output=True, text=True, input=input, timeout=60)
        assert not (check and ended.returncode), ended.stdout + ended.stderr
        return ended.stdout

    with agent:
        try:
            read_until(agent.stdout, "started")
            eventually(lambda: "ready" in call("node", "status", check=False), 60)
            call.agent = psutil.Process(agent.pid)
            yield call
        finally:
            agent.kill()


def test_nomad_accepts_and_runs_a_tree_and_a_killed_child_or_tree_comes_back(project, nomad, tmp_path):
    write_tree(project)
    project.run("export", "nomad", "--output", tmp_path / "jobs")
    jobs = sorted((tmp_path / "jobs").iterdir())
    assert [job.name for job in jobs] == ["app-backup.nomad.hcl", "app-seed.nomad.hcl", "app.nomad.hcl"]
    for job in jobs:
        assert "validation successful" in nomad("job", "validate", job)
        assert holds_no_secret(job.read_text())
    groups = json.loads(nomad("job", "run", "-output", jobs[2]))["Job"]["TaskGroups"]
    [web] = [group for group in groups if group["Count"] == 3]
    assert [check["Type"] for check in web["Services"][0]["Checks"]] == ["http", "tcp"]
    assert (web["Tasks"][0]["KillTimeout"], web["Tasks"][0]["Resources"]["MemoryMB"]) == (25 * 10**9, 196)

    project.write(f"children:{REPORTER}{JOB}")
    nomad("var", "put", "-in=json", "nomad/jobs/app", "-", input=json.dumps({"Items": {"API_KEY": SECRET}}))
    nomad("job", "run", "-detach", "-", input=project.run("export", "nomad"))

    def next_reporter():
        assert json.loads(eventually(lambda: project.read("seen.json"), 60))[1:] == [ODD, ODD, SECRET]
        (project.folder / "seen.json").unlink()
        [found] = running(lambda words: words[-1:] == [ODD])
        return found

    def running(matches):
        return [
            each
            for each in psutil.process_iter(["cmdline"])
            if matches(each.info["cmdline"] or []) and nomad.agent in each.parents()
        ]

    def tree():
        [found] = running(lambda words: words[-2:] == ["run", "local/nursery.yaml"])
        return found

    first, supervisor = next_reporter(), tree()
    first.send_signal(signal.SIGKILL)
    second = next_reporter()
    assert (second != first, tree()) == (True, supervisor)
    supervisor.send_signal(signal.SIGKILL)
    assert next_reporter() != second
    assert tree() != supervisor
    assert not is_alive(second.pid)

    nomad("job", "run", "-detach", "-", input=project.run("export", "nomad", "--job", "app-backup"))
    nomad("job", "periodic", "force", "-detach", "app-backup")
    assert eventually(lambda: project.read("backup.txt"), 60) == "done\n"
