"""The page of test runs, in a real browser, and what it asks of the server."""

import pytest
from control.channel import free_port
from daemon.project import SLEEPERS, eventually
from playwright.sync_api import expect
from web.served import READ_TOKEN, TOKEN, client, front, serve
from workspace.folder import processes_in

MARKUP = "<img src=x onerror=alert(1)>"
SUITE = f"""
    import os, time, pytest

    @pytest.mark.parametrize("n", range(200))
    def test_passes(n):
        pass

    def test_waits():
        while not os.path.exists("go"):
            time.sleep(0.01)
        assert os.path.exists("mended"), "{MARKUP}"
"""


@pytest.fixture(autouse=True)
def plain_pytest(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("NURSERY_SUP_TEST_ENGINE", "no-such-engine")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


def test_start_a_run_watch_it_stop_it_and_browse_the_past(page, project):
    project.write(SUITE, "test_a.py")
    start, state = page.get_by_role("button", name="Run tests"), page.locator("#state")
    with serve(workspace=project.folder) as site:
        page.goto(f"{site.url}#token={TOKEN}")
        page.get_by_role("link", name="Tests").click()
        page.get_by_label("Mode").select_option("container")
        expect(page.get_by_text("no-such-engine is not installed")).to_be_visible()
        expect(start).to_be_disabled()
        page.get_by_label("Mode").select_option("local")
        page.get_by_role("textbox", name="Tests").fill("../elsewhere")
        start.click()
        expect(page.locator("#problem")).to_contain_text("outside the workspace")
        page.get_by_role("textbox", name="Tests").fill("test_a.py::test_waits")
        start.click()
        expect(page.locator("#output")).to_contain_text("collected 1 item")
        page.get_by_role("button", name="Stop").click()
        expect(state).to_have_text("interrupted")

        page.get_by_role("textbox", name="Tests").clear()
        start.click()
        expect(page.locator("#output")).to_contain_text("collected 201 items")
        page.reload()
        expect(state).to_have_text("running")
        project.write("", "go")
        expect(page.locator("#results pre")).to_contain_text(f"AssertionError: {MARKUP}")
        page.get_by_role("button", name="Show more").click()
        expect(page.locator("#results summary")).to_have_count(201)

        project.write("", "mended")
        page.get_by_label("Last failed only").check()
        start.click()
        expect(page.locator("#past .state")).to_have_text(["passed", "failed", "interrupted"])
        expect(page.locator("#results code")).to_have_text(["test_a.py::test_waits"])

        page.goto(f"{site.url}#token={READ_TOKEN}")
        page.get_by_role("link", name="Tests").click()
        page.get_by_role("button", name="Run 2").click()
        expect(page.locator("#about-run")).to_contain_text("1 failed, 200 passed")
        expect(start).to_be_hidden()
    expect(page.get_by_text("The connection is lost")).to_be_visible()


def test_tests_need_a_workspace_and_the_full_token(site, project):
    assert "--workspace" in site.http.post("/tests/run_tests").json()["error"]["hint"]
    project.up()
    _, url, _ = front(project, "--workspace", ".", env={"NURSERY_SUP_WEB_READ_TOKEN": READ_TOKEN})
    with client(url, READ_TOKEN) as reader, client(url, None) as nobody:
        assert reader.post("/tests/run_tests").status_code == 403
        assert reader.post("/tests/describe").json()["root"] == str(project.folder)
        assert nobody.post("/tests/list_test_runs").status_code == 401


def test_a_daemon_that_is_upgraded_during_a_run_ends_the_run_and_keeps_its_children(project):
    project.write(SUITE, "sub/test_a.py")
    port = free_port()
    project.up(f"web: {{port: {port}, token: {TOKEN}, workspace: sub}}\n{SLEEPERS}")
    pids = project.pids()
    with client(f"http://127.0.0.1:{port}") as http:
        assert http.post("/tests/run_tests").json() == {"run": 1}
        eventually(lambda: "collected" in http.post("/tests/get_test_run").json()["output"])
    project.run("upgrade")
    assert (project.pids(), processes_in(project.folder / "sub")) == (pids, [])
    with client(f"http://127.0.0.1:{port}") as http:
        assert http.post("/tests/get_test_run").json()["outcome"] == "interrupted"
