// The runs that have ended, newest first, each with its cause, last output and traceback.

import { withoutEscapes } from "./ansi.js";
import { call } from "./api.js";
import { element, rebuild } from "./dom.js";
import { isWithin } from "./model.js";
import { change } from "./state.js";
import { moment, preciseDuration, spaced, toneOf } from "./words.js";

const SHOWN = 100;

export function openRuns(panel, tree, path, signal) {
  const list = panel.appendChild(element("div"));
  const unfolded = new WeakSet();
  let recalled = false;

  async function recall() {
    recalled = true;
    for (const run of await call(tree, "history", { what: "runs", path, limit: SHOWN }, signal))
      tree.addRun(run);
    change();
  }

  function entry(run) {
    const ontoggle = (event) => unfolded[event.target.open ? "add" : "delete"](run);
    const parts = [
      [`started ${moment(run.start)}`, run.pid && `as pid ${run.pid}`, run.cause && `because ${run.cause}`]
        .filter(Boolean)
        .join(" "),
      run.traceback,
      withoutEscapes(run.output.map((line) => `| ${line}`).join("\n")),
    ];
    return element(
      "details",
      { class: "run", open: unfolded.has(run), ontoggle },
      element(
        "summary",
        {},
        element("span", { class: "state", "data-tone": toneOf(run.outcome) }, spaced(run.outcome)),
        element("time", {}, moment(run.time)),
        element("span", { class: "number" }, `after ${preciseDuration(run.duration)}`),
        element(
          "p",
          {},
          `${run.path || tree.name} ${run.outcome === "stopped" ? "stopped because " : ""}${run.reason}`,
        ),
      ),
      element("pre", { class: "quote" }, parts.filter(Boolean).join("\n\n")),
    );
  }

  return () => {
    if (tree.hasHistory && !recalled) recall().catch(() => {});
    const runs = [...tree.runs]
      .flatMap(([child, each]) => (isWithin(child, path) ? each.slice(-SHOWN) : []))
      .sort((a, b) => b.time - a.time)
      .slice(0, SHOWN);
    rebuild(
      list,
      runs.map((run) => [run.time, run.cause]),
      () => (runs.length ? runs.map(entry) : [element("p", { class: "empty" }, "No run has ended yet.")]),
    );
  };
}
