// The first tab: why the child is as it is, its facts, its usage and its last words.

import { call, pause } from "./api.js";
import { usageCharts } from "./charts.js";
import { element, rebuild, setText } from "./dom.js";
import { limitMeter } from "./limit.js";
import { prepare, render } from "./line.js";
import { isGroup } from "./model.js";
import { knownUntil } from "./state.js";
import { duration, moment, seconds, spaced } from "./words.js";

// Holding an arrow key down should not ask about every child on the way.
const SETTLE_MS = 80;
const ASK_MS = 1000;
const LAST_LINES = 6;

export function openOverview(panel, tree, path, signal) {
  const why = element("pre", { class: "quote", id: "why" }, " ");
  const facts = element("dl", { class: "facts" });
  const charts = usageCharts(tree, path, signal);
  const output = element("div", { class: "log quote" });
  const [causes, words] = [titled("Why", why), titled("Last output", output)];
  words.hidden = true;
  panel.append(element("div", { class: "sheet" }, causes, facts, charts.nodes, words));

  repeat(signal, async () => setText(why, await call(tree, "why", { path }, signal)));
  if (!isGroup(tree.rows.get(path))) {
    repeat(signal, async () => {
      const lines = await call(tree, "logs", { path, lines: LAST_LINES }, signal);
      words.hidden = !lines.length;
      rebuild(output, lines, () => lines.map((line) => render(prepare(line), path, "")));
    });
  }
  return (row) => {
    const entries = factsOf(row, knownUntil(tree)).filter(([, value]) => value != null && value !== false);
    rebuild(facts, [entries, row.limit_used], () => entries.map(fact));
    charts.paint();
  };
}

const titled = (title, content) => element("div", {}, element("h3", {}, title), content);

async function repeat(signal, ask) {
  for (await pause(SETTLE_MS, signal); !signal.aborted; await pause(ASK_MS, signal)) {
    // The banner tells of a lost connection, and the last answer is better than none.
    const error = await ask().catch((failure) => failure);
    if (error?.type === "NotSupported") return;
  }
}

function fact([name, value]) {
  return element(
    "div",
    { class: value.length > 36 && "wide" },
    element("dt", {}, name),
    element("dd", {}, value),
  );
}

function factsOf(row, time) {
  const { metrics, ...details } = row.details;
  const next = row.next_start && seconds(row.next_start);
  const exit = row.last_exit;
  return [
    ["kind", `${row.kind}, ${row.restart}`],
    [`${row.state === "backoff" ? "in backoff" : row.state} for`, duration(time - seconds(row.since))],
    ["pid", row.pid],
    ["strategy", row.strategy],
    ["children", isGroup(row) && row.children],
    [
      row.limit === null ? "restart limit" : `limit within ${row.limit_within} s`,
      row.kind === "supervisor" && limitMeter(row),
    ],
    ["restarts", row.restarts],
    ["failures in a row", row.failures || null],
    [
      row.state === "backoff" ? "next try" : "next run",
      next && `${moment(next)}, in ${duration(next - time)}`,
    ],
    ["last exit", exit && `${moment(seconds(exit.time))}, ${howItEnded(exit)}`],
    ...Object.entries({ ...details, ...metrics }).map(([name, value]) => [spaced(name), plain(value)]),
  ];
}

function howItEnded({ error, signal, code }) {
  return error ?? (signal !== null ? `signal ${signal}` : code !== null ? `code ${code}` : "finished");
}

function plain(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "number") return Number(value.toFixed(3));
  return value === null || typeof value === "string" ? value : JSON.stringify(value);
}
