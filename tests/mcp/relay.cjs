// The official TypeScript SDK's client. It makes the call on each line of stdin, and prints the result.
const { createInterface } = require("node:readline");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main() {
  const { url, token, command } = JSON.parse(process.argv[2]);
  const headers = { Authorization: `Bearer ${token}` };
  const client = new Client({ name: "relay", version: "1" });
  await client.connect(
    url
      ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } })
      : new StdioClientTransport({ command: command[0], args: command.slice(1), env: process.env }),
  );
  await client.listTools(); // It checks each tool's description against the protocol's schema.
  for await (const line of createInterface({ input: process.stdin })) {
    const progress = [];
    const onprogress = ({ message }) => progress.push(message);
    const result = await client.callTool(JSON.parse(line), undefined, { onprogress });
    console.log(JSON.stringify([result.content[0].text, result.structuredContent, !!result.isError, progress]));
  }
  await client.close();
}

main();
