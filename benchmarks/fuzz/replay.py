"""A worker that says it is ready, waits for a call, sends each line of the file `said`, and exits."""

import os
import socket

host = socket.socket(socket.AF_UNIX)
host.connect(os.environ["NURSERY_SUP_WORKER_SOCKET"])
host.sendall(b'\0\0\0\x10{"type":"ready"}')
heard = b""
while b'"call"' not in heard:
    heard += host.recv(65536) or os._exit(0)
number = heard.rpartition(b'"id":')[2].partition(b",")[0].partition(b"}")[0]
with open("said", "rb") as said:
    for frame in said.read().replace(b'"id": 1,', b'"id": %s,' % number).split(b"\n"):
        host.sendall(len(frame).to_bytes(4) + frame)
