import signal

from control.channel import free_port
from daemon.project import SLEEPERS, eventually, is_alive
from web.served import app, client, events_of, front

from nursery_sup import ControlSpec, open_tree_in_thread


def test_the_web_key_serves_the_daemons_own_operations(project):
    port = free_port()
    project.env["DASHBOARD_TOKEN"] = "sesame"
    project.up(f'{SLEEPERS}\nweb: {{port: {port}, token: "${{DASHBOARD_TOKEN}}"}}')
    with client(f"http://127.0.0.1:{port}", "sesame") as http:
        project.write("children: [{name: a, comand: sleep 600}]")
        broken = http.post("/api/reload")
        assert (broken.status_code, broken.json()["error"]["problems"][0]["line"]) == (422, 1)
        project.write("children: [{name: a, command: sleep 600}]")
        assert http.post("/api/reload").json()["removed"] == ["b"]


def test_without_a_daemon_it_says_how_to_start_one(project):
    project.write(SLEEPERS)
    assert "nursery-sup up" in project.run("web", "--port", 0, code=3)


def test_it_fronts_a_daemon_across_its_restart_and_leaves_it_running(project):
    project.up()
    process, url, token = front(project)
    with client(url, token) as http:
        stops = 'nursery_sup_exits_total{cause="stopped",path="a",tree="app"}'
        with http.stream("GET", "/api/open_events?path=a") as response:
            events = events_of(response)
            next(events)
            assert http.post("/api/restart?path=a").json()["pid"] == project.pids()["a"]
            assert next(events)[1]["type"] == "stopping"
            eventually(lambda: f"{stops} 1.0" in http.get("/metrics").text)
            assert http.post("/api/add", json={"spec": {}}).status_code == 403
            project.run("down")
            assert list(events)[-1][0] == "ended"
        assert http.get("/api/status").status_code == 502
        assert http.get("/healthz").status_code == 503
        assert 'nursery_sup_up{tree="app"} 0.0' in http.get("/metrics").text
        project.run("up")
        project.run("restart", "a")
        eventually(lambda: f"{stops} 3.0" in http.get("/metrics").text)
    process.send_signal(signal.SIGTERM)
    assert (process.wait(30), process.stderr.read()) == (0, "")
    assert is_alive(project.daemon)


def test_with_several_hosts_each_has_its_own_api_and_access(project):
    ports = free_port(), free_port()
    project.env |= {"ONE": "full", "TWO": "look", "NURSERY_SUP_WEB_TOKEN": "chosen"}
    project.run("hosts", "add", "one", f"ws://127.0.0.1:{ports[0]}", "--token-env", "ONE")
    project.run("hosts", "add", "two", f"ws://127.0.0.1:{ports[1]}", "--token-env", "TWO")
    first, second = ([ControlSpec(port=port, token="full", read_token="look")] for port in ports)
    with open_tree_in_thread(app(), services=first) as one, open_tree_in_thread(app(), services=second):
        _, url, printed = front(project, "--all-hosts")
        assert printed == ""
        with client(url, "chosen") as http:
            assert http.get("/trees").json() == ["one", "two"]
            assert "/trees/NAME/" in http.get("/api/status").json()["error"]["hint"]
            assert http.post("/trees/one/api/stop?path=task").status_code == 200
            assert one.status("task").state == "stopped"
            assert "may only read" in http.post("/trees/two/api/stop?path=task").json()["error"]["hint"]
            assert http.get("/trees/two/api/status?path=task").json()["state"] == "running"
            assert http.get("/trees/three/api/status").status_code == 404
