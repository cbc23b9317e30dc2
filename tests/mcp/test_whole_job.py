import sys

import httpx
import pytest
from control.channel import free_port
from daemon.project import is_alive
from workspace.assistants import python_client, serve_http, typescript_client
from workspace.folder import git, needs

APP = """\
    import os
    import sys
    from http.server import BaseHTTPRequestHandler, HTTPServer

    WORD = "hello"


    def greeting():
        return WROD


    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(greeting().encode())


    if __name__ == "__main__":
        print("serving", greeting())
        HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
FIX = "--- a/app.py\n+++ b/app.py\n@@ -8,2 +8,2 @@\n def greeting():\n-    return WROD\n+    return WORD\n"


@needs("git")
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("client", [python_client, typescript_client])
def test_an_assistant_repairs_a_web_app_which_outlives_it(project, client, transport):
    project.write(APP, "app.py")
    project.write("import app\n\n\ndef test_it():\n    assert app.greeting() == 'hello'\n", "test_app.py")
    project.write('lint.select = ["F"]\n', "ruff.toml")
    for words in (["init"], ["add", "."], ["commit", "--message=Begin"]):
        git(project.folder, *words, "--quiet" if words[0] != "add" else "--")
    port = free_port()
    task = {"name": "web", "command": f"{sys.executable} app.py {port}", "port": port, "wait": 50}
    server, url = serve_http(project) if transport == "http" else (None, None)

    with client(project, url=url) as ask:
        crash = ask("start_task", **task).text
        assert (
            crash.startswith("FAILED: its last run exited with code 1.") and "NameError: name 'WROD'" in crash
        )
        assert "in greeting" in ask("logs", path="web").text
        assert ask("search_files", pattern="WROD").text == "app.py:9:    return WROD"
        failing = ask("run_tests")
        assert not failing.data["passed"] and "NameError" in failing.text
        assert "test session starts" in "".join(failing.progress)
        ask("change_in_file", path="app.py", diff=FIX)
        assert [each["rule"] for each in ask("lint_code").data["findings"]] == ["F401"]
        assert ask("fix_code").data["passed"]
        assert ask("run_tests", last_failed=True).data["passed"]
        started = ask("restart_task", name="web", wait=50).data
        assert (started["state"], started["output"]) == ("running", ["serving hello"])
        assert "+    return WORD" in ask("git_diff").text
        assert ask("git_commit", message="Spell the word right").data["files"] == ["app.py"]
    if server:
        server.terminate()
        assert (server.wait(), server.stderr.read()) == (0, "")
        server, url = serve_http(project, "--tools", "processes")

    assert httpx.get(f"http://127.0.0.1:{port}", trust_env=False).text == "hello"
    assert git(project.folder, "log", "-1", "--format=%s") == "Spell the word right\n"
    with client(project, url=url) as ask:
        assert ask("status", path="web").data["pid"] == started["pid"]
        again = ask("start_task", **task).data
        assert (again["attached"], again["pid"]) == (True, started["pid"])
        assert "GET / HTTP" in ask("logs", path="web", since=started["cursor"]).text
        ask("shutdown")
    assert not is_alive(started["pid"])
