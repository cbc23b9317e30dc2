"""Real Podman, with a store of its own and an image made of busybox. Nothing is pulled."""

import contextlib
import glob
import os
import shutil
import subprocess
import tarfile
import tempfile

import pytest
from daemon.project import Project

IMAGE = "localhost/busybox"


class Podman:
    def __init__(self, folder):
        self.cgroup = os.path.basename(folder)
        self.engine = [
            *(
                "podman",
                "--root",
                f"{folder}/root",
                "--runroot",
                f"{folder}/run",
                "--tmpdir",
                f"{folder}/tmp",
            ),
            *("--storage-driver=vfs", "--runtime", shutil.which("runc")),
            *("--cgroup-manager=cgroupfs", "--events-backend=none"),
        ]
        self.options = [
            *("--pull=never", "--network=none", "--cgroups=no-conmon", f"--cgroup-parent={self.cgroup}"),
            *("--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"),
        ]

    def __call__(self, *words):
        return subprocess.check_output([*self.engine, *words], text=True, timeout=60).strip()

    def names(self):
        return self("ps", "--all", "--format", "{{.Names}}").split()

    def child(self, **options):
        return {"name": "box", "image": IMAGE, "engine": self.engine, "options": self.options} | options


@pytest.fixture(scope="session")
def store():
    for program in ("podman", "runc", "busybox"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    if os.geteuid():
        pytest.skip("this way of running Podman needs root")
    # Podman refuses a long path for its sockets.
    with tempfile.TemporaryDirectory(prefix="pod") as folder:
        podman = Podman(folder)
        with tarfile.open(f"{folder}/image.tar", "w", dereference=True) as image:
            image.add(shutil.which("busybox"), "bin/busybox")
            for name in ("sh", "sleep", "test", "cat", "httpd", "touch"):
                link = tarfile.TarInfo(f"bin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                image.addfile(link)
        try:
            trial = [
                ("import", "--quiet", f"{folder}/image.tar", IMAGE),
                ("run", "--rm", *podman.options, IMAGE, "sh"),
            ]
            for words in trial:
                if (
                    ended := subprocess.run([*podman.engine, *words], capture_output=True, text=True)
                ).returncode:
                    pytest.skip(f"Podman cannot run a container here: {ended.stderr}")
            yield podman
        finally:
            for cgroup in glob.glob(f"/sys/fs/cgroup/**/{podman.cgroup}", recursive=True):
                for inner, _, _ in os.walk(cgroup, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(inner)


@pytest.fixture
def podman(store, tmp_path, monkeypatch):
    monkeypatch.setenv("NURSERY_SUP_HOME", str(tmp_path / "home"))
    yield store
    store("rm", "--all", "--force")


@pytest.fixture
def project(tmp_path, podman):
    project = Project(tmp_path)
    yield project
    project.end()
