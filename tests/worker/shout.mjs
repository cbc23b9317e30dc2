// A worker in another language, written from docs/workers.md.
import net from "node:net";

const socket = net.connect(process.env.NURSERY_SUP_WORKER_SOCKET);
let buffer = Buffer.alloc(0);

function write(message) {
  const body = Buffer.from(JSON.stringify(message));
  const head = Buffer.alloc(4);
  head.writeUInt32BE(body.length);
  socket.write(Buffer.concat([head, body]));
}

socket.on("data", (data) => {
  buffer = Buffer.concat([buffer, data]);
  while (buffer.length >= 4 && buffer.length >= 4 + buffer.readUInt32BE()) {
    const end = 4 + buffer.readUInt32BE();
    const message = JSON.parse(buffer.subarray(4, end));
    buffer = buffer.subarray(end);
    if (message.type === "start") write({ type: "ready" });
    if (message.type === "ping") write({ type: "pong" });
    if (message.type === "call") write({ type: "result", id: message.id, value: message.args[0].toUpperCase() });
    if (message.type === "stop") socket.end();
  }
});
