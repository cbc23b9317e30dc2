// Drives a tree with Node's own WebSocket, and prints what it saw.
const socket = new WebSocket(`ws://127.0.0.1:${process.argv[2]}`, { headers: { Authorization: "Bearer sesame" } });
const waiting = new Map();
const events = [];
let lastId = 0;

function call(method, params) {
  socket.send(JSON.stringify({ jsonrpc: "2.0", id: ++lastId, method, params }));
  return new Promise((resolve) => waiting.set(lastId, resolve));
}

socket.onmessage = ({ data }) => {
  const message = JSON.parse(data);
  if (message.method === "event") events.push(message.params.result);
  else waiting.get(message.id)?.(message);
};
await new Promise((resolve, reject) => ((socket.onopen = resolve), (socket.onerror = reject)));
await call("open_events", { path: "echo" });
const { result } = await call("restart", { path: "echo" });
const { error } = await call("restart", { path: "nosuch" });
console.log(JSON.stringify({ pid: result.pid, event: events[0].type, error: error.data.type }));
socket.close();
