"""An asyncio program with two sidecar processes: an echo server, and a monitor that depends on it."""

import asyncio
import socket
import sys

from nursery_sup import LogProbe, ProcessSpec, SupervisorSpec, TcpProbe, open_tree_in_asyncio

ECHO = """
import socketserver, sys
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.readline().upper())
socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
"""
MONITOR = """
import socket, sys, time
while True:
    socket.create_connection(("127.0.0.1", int(sys.argv[1]))).close()
    print("echo is reachable", flush=True)
    time.sleep(5)
"""


async def ask(port: int, text: str) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{text}\n".encode())
    answer = await reader.readline()
    writer.close()
    return answer.decode().strip()


async def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    sidecars = SupervisorSpec(
        "sidecars",
        [
            ProcessSpec("echo", [sys.executable, "-c", ECHO, str(port)], ready=TcpProbe(port)),
            ProcessSpec("monitor", [sys.executable, "-c", MONITOR, str(port)], ready=LogProbe("reachable")),
        ],
        strategy="rest_for_one",
    )
    async with open_tree_in_asyncio(sidecars) as tree:
        print(await ask(port, "hello"))
        await tree.crash("echo")
        await tree.wait_ready("monitor")
        print(await ask(port, "hello again"))
        print(tree.why("monitor"))


if __name__ == "__main__":
    asyncio.run(main())
