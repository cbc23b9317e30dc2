"""A tree with one of everything, and text that every format would like to act on."""

import json
import sys

ODD = "a b 'c' \"d\" 5% %i %{x} $HOME $$ ${X} $${Y} {{z}} {{{ $(w) \\n \\ é\nEND_OF_TEMPLATE\n"
SECRET = 's3 "cret" $x ${y} #\\ \nline'

_WRITTEN = json.dumps(ODD.replace("${", "$${"))
_REPORT = """
import json, os, sys, time
with open("seen.new", "w") as file:
    json.dump([os.getpid(), sys.argv[1], os.environ["ODD"], os.environ["KEY"]], file)
os.replace("seen.new", "seen.json")
time.sleep(600)
"""
REPORTER = f"""
  - name: reporter
    replicas: 1
    command: [{json.dumps(sys.executable)}, -c, {json.dumps(_REPORT)}, {_WRITTEN}]
    env: {{ODD: {_WRITTEN}, KEY: "${{API_KEY}}"}}
"""
JOB = """
  - name: backup
    command: echo ${WORD:-done} > backup.txt
    schedule: {cron: "0 3 * * 5-7", timezone: Europe/Paris, timeout: 1h}
"""
TREE = f"""
templates:
  slow: {{stop_timeout: 20s}}
children:
{REPORTER}{JOB}
  - name: front
    children:
      - name: Web_App
        template: slow
        command: ./web
        replicas: 3
        depends_on: [reporter]
        env: {{DB_PASSWORD: hunter2}}
        env_file: web.env
        ready: {{http: "http://localhost:8000/up"}}
        health: {{tcp: 8000, interval: 7, failures: 2}}
        limits: {{memory: 100MiB}}
  - name: pipeline
    strategy: rest_for_one
    children: [{{name: reader, command: ./read}}, {{name: writer, command: ./write, depends_on: [reader]}}]
  - {{name: migrate, command: ./migrate, ready: exit}}
  - {{name: api, command: ./api, depends_on: [migrate]}}
  - {{name: seed, command: exit 7, restart: never}}
  - {{name: poll, command: ./poll, schedule: {{every: 45s}}}}
"""


def write_tree(project):
    project.write(TREE)
    project.write("MAIL=from-env-file\n", "web.env")
    project.write("API_KEY=from-dotenv\n", ".env")


def holds_no_secret(text):
    return not any(secret in text for secret in ("hunter2", "from-env-file", "from-dotenv"))
