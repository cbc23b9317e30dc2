"""Good inputs, from which the fuzzer makes bad ones."""

import json

YAML = """\
x-base: &base {stop_timeout: 1h30m, env: {A: "${HOME:-none}", B: 022}}
templates:
  py: {env: {C: 1}, nice: 5, umask: 027}
policies:
  careful: {restart: transient, initial: 5s, maximum: 5m, max_retries: 10}
children:
  - name: db
    command: [redis-server, --port, 7000]
    ready: {tcp: 7000, timeout: 2s}
    <<: *base
  - {name: job, command: 'echo "${X:-a b}" $${Y} | cat', ready: exit, critical: true, depends_on: [db]}
  - {name: web, command: ./web, template: py, policy: careful, sockets: [8000], replicas: 2}
  - {name: api, command: ./api, log: {file: a.log, max_size: 10MB}, health: {http: "http://localhost:1/"}}
  - {name: big, command: ./big, limits: {memory: 1GiB, rlimits: {nofile: "10:20"}}, ready: {log: "up+"}}
  - {name: cron, command: ./c, schedule: {cron: "*/5 3 1-7 * mon", timezone: Europe/Paris, jitter: 1m}}
  - {name: once, command: ./o, schedule: {at: "2030-01-01T00:00:00Z"}, stop_signal: INT, user: "a:b"}
  - {name: box, image: "redis:7", ports: ["1:2/tcp"], volumes: ["./a:/a"], cpus: 1.5, memory: 1GB}
  - name: group
    strategy: one_for_all
    restart_limit: {restarts: 3, within: 5}
    children:
      - {name: nap, task: "trio:sleep", args: [1.5, {value_of: db}], watch: [src]}
      - {name: pool, pool: "jobs:Work", kwargs: {a: [1, null]}, circuit: {failures: 2}}
control: {port: 9001, token: secret, allowed_hosts: [a]}
history: {keep: 7d}
alerts: [{webhook: "http://localhost:1/", on: [memory], memory: 2GB}]
profiles:
  prod: {children: {web: {replicas: 4}}}
"""
TOML = """\
name = "app" # A comment.
[templates.py]
env = {A = "1", "B.c" = '2'}
[[children]]
name = "db"
command = ["a", \"\"\"b\"\"\", '''c''', 1_0]
ready.tcp = 7000
schedule = {at = 2030-01-01 00:00:00Z}
[[children]]
name = "group"
[[children.children]]
name = "web"
command = "web ${HOME}"
"""
JSON = '{"children": [\n{"name": "a", "command": ["x", 1.0], "env": {"A": "\\u00e9"}, "backoff": null}\n]}'
DOTENV = """\
# A comment.
export A=1
B="two\\n${A} ${C:-x} \\${D}"
C='${E}' # Literal.
"""
SUPERVISORD = """\
[supervisord]
environment=A="1",B="x,y"
[include]
files = conf.d/*.conf
[program:web]
command=sh -c 'run %(here)s %(ENV_HOME)s' --name=w@%%h ; A comment.
process_name=%(program_name)s_%(process_num)02d
numprocs=2
autorestart=unexpected
exitcodes=0,2
startsecs=3
stopsignal=QUIT
priority=5
umask=022
stdout_logfile=/tmp/web.log
stdout_logfile_maxbytes=1MB
environment=C="%(process_num)s",
    D=e
[group:all]
programs=web
[eventlistener:x]
command=y
"""
PM2 = """\
{"apps": [{"name": "a", "script": "a.js", "args": "-x 'y z'", "instances": 2, "env": {"A": 1},
"max_memory_restart": "1G", "cron_restart": "0 3 * * *", "watch": ["src"], "kill_timeout": 3000,
"restart_delay": 10, "max_restarts": 3, "interpreter": "python3", "env_production": {"B": "c"},
"out_file": "a.log", "stop_exit_codes": [0], "exp_backoff_restart_delay": 100}, // Loose.
]}
"""
PROCFILE = '# A comment.\nweb: PATH=bin:$PATH serve -a :$PORT\nmail-worker: QUEUE="*" ./work\n'
CRONTAB = """\
SHELL=/bin/bash
CRON_TZ = "Europe/Paris"
0 3 * * 1-5 backup-$(date +\\%u)
*/5 1,2 * jan sun cat%input%more
@reboot ./start
@daily ./clean
"""
HANDSHAKES = ["1|1|unix|/tmp/s|grpc|", "1|1|tcp|[::1]:1234|grpc"]
DIFF = """\
diff --git a/f b/f
--- a/f
+++ b/f
@@ -1,3 +1,3 @@ def f():
 one
-two
+2
 three
@@ -5 +5,2 @@
-five
\\ No newline at end of file
+5
+6
"""
PATCHED = "one\ntwo\nthree\nfour\nfive"
OUTPUT_LINE = "[2030-01-01T00:00:00.5+01:00] | WARN: careful"


def _request(method, /, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


_REQUESTS = [
    *(_request(name, path="g/a") for name in ("status", "why", "stack", "usage", "stop", "crash", "remove")),
    _request("restart", path="g", rolling=True),
    _request("scale", path="g/a", count=2),
    _request("logs", path="", lines=10, since=0),
    _request("events", path="g", since=0),
    _request("open_events", path="g", since=0),
    _request("open_logs", path="", lines=1, since={"g/a": 0}),
    _request("signal", path="g/a", signal="HUP", target="all"),
    _request("call", path="g/a", method="f", args=[1], kwargs={"a": 1}, timeout=1),
    _request("dispatch", hook="f", args=[], timeout=1),
    _request("history", what="runs", path="g", limit=1, since="2030-01-01T00:00:00Z"),
    _request("unsubscribe", subscription=1),
    [_request("rpc.discover"), _request("schedules"), {"jsonrpc": "2.0", "method": "why", "params": ["g"]}],
]
REQUESTS = [json.dumps(each) for each in _REQUESTS]
#: What a worker says, a frame to a line. The host has a call open with the id 1.
_FRAMES = [
    {"type": "log", "level": 40, "message": "m", "logger": "a.b", "time": 1.5, "extra": {"k": 1}, "line": 3},
    {"type": "call", "id": 1, "method": "add", "args": [1], "kwargs": {"b": 2}},
    {"type": "send", "id": 2, "method": "add", "args": [1, 2]},
    {"type": "pong"},
]
_ENDS = [
    {"type": "result", "id": 1, "value": [1]},
    {"type": "item", "id": 1, "value": 1},
    {"type": "error", "id": 1, "error": {"type": "E", "message": "m", "traceback": "t"}},
    {"type": "failed", "message": "m"},
]
CONVERSATIONS = ["\n".join(json.dumps(each) for each in [*_FRAMES, end]) for end in _ENDS]

_CALL = {"name": "propose_change", "arguments": {"path": "a.py", "old_text": "1", "new_text": ["2"]}}
OLLAMA_STREAM = "".join(
    json.dumps({"message": message, "done": not message, "done_reason": "stop"}) + "\n"
    for message in ({"thinking": "Hm."}, {"content": "Now"}, {"tool_calls": [{"function": _CALL}]}, {})
)
MODEL_REPLIES = [
    f"<tool_call> {json.dumps(_CALL)} </tool_call>",
    json.dumps({"tool": "propose_change", "arguments": json.dumps(_CALL["arguments"])}),
    json.dumps({"answer": 'It is "in" \N{ROCKET}.'}),
    json.dumps({"steps": ["1. Read it", "Mend it", [2]]}),
]
