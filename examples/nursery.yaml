# A tree that needs only Python and a shell. In this folder, try:
#
#   nursery-sup run                       or:  nursery-sup up
#                                              nursery-sup status
#                                              nursery-sup why workers/flaky
#                                              nursery-sup logs -f
#                                              nursery-sup down

templates:
  python: {env: {PYTHONUNBUFFERED: 1}, stop_timeout: 5s}

policies:
  patient: {initial: 1s, maximum: 10s}

children:
  - {name: prepare, command: echo preparing; sleep 1; echo done, ready: exit, critical: true}

  - name: web
    template: python
    command: [python3, -m, http.server, "${PORT:-8000}", --bind, 127.0.0.1]
    ready: {tcp: "${PORT:-8000}"}
    depends_on: [prepare]

  - name: workers
    children:
      - name: clock
        command: while date +%T; do sleep 5; done
        replicas: 2
      - name: flaky
        command: echo working; sleep 8; echo "lost the connection" >&2; exit 1
        policy: patient

profiles:
  prod:
    children:
      web: {log: {file: logs/web.log, max_size: 10MB}}
      workers: {children: {clock: {replicas: 4}, flaky: {enabled: false}}}
