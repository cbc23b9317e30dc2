// Follows a child's output across lost connections, at a cost that a flood cannot raise.

import { pause, stream, urlOf } from "./api.js";
import { bytes } from "./words.js";

const BACKLOG = 500;
// Past this many lines in a second it stops following, and looks at the end of the output again later.
const FLOOD = 2000;
const AGAIN_MS = 1000;

/** Calls `take` with lists of lines, in which a `{ remark }` marks a gap. It throws if there is no output to follow. */
export async function tail(tree, path, writers, signal, take) {
  const params = { path, lines: Math.ceil(BACKLOG / Math.max(writers, 1)) };
  const seen = new Map();
  let remark = null;

  // A new connection repeats the last lines. A new daemon numbers them anew, but later.
  const isNew = ({ path: writer, seq, time }) => {
    const last = seen.get(writer);
    if (last && seq <= last.seq && time <= last.time) return false;
    return seen.set(writer, { seq, time });
  };

  for (await pause(80, signal); !signal.aborted; await pause(AGAIN_MS, signal)) {
    let [room, until] = [FLOOD + writers, performance.now() + 1000];
    let cause = "it ended";
    try {
      for await (const [name, item] of stream(urlOf(tree, "open_logs"), params, signal)) {
        if (name !== "log") continue;
        const lines = item.lines.filter(isNew);
        const lost = Object.values(item.lost).reduce((sum, count) => sum + count, 0);
        if (lost) remark = `${bytes(lost)} of output went by too fast to show`;
        take(remark ? [{ remark }, ...lines] : lines);
        remark = null;
        if (performance.now() > until) [room, until] = [FLOOD, performance.now() + 1000];
        if ((room -= lines.length) < 0) break;
      }
    } catch (error) {
      if (error.type === "NotSupported") throw error;
      cause = error.message;
    }
    remark =
      room < 0
        ? "Lines were skipped: they come too fast"
        : `Lines may be missing: the stream broke (${cause})`;
  }
}
