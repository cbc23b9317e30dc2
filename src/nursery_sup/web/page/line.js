// One line of output as an element.

import { styled, withoutEscapes } from "./ansi.js";
import { element } from "./dom.js";
import { clock, moment, seconds } from "./words.js";

const LONGEST_LINE = 2000;
const MOST_PIECES = 100;

/** Cuts a line to what is shown of it, and adds `plain`, in which to search. */
export function prepare(line) {
  if (line.remark) return line;
  // A progress bar writes over itself; a terminal would be left showing its last state.
  const last = line.text.replace(/\r$/, "").split("\r").at(-1);
  const text = last.length > LONGEST_LINE ? `${last.slice(0, LONGEST_LINE)}…` : last;
  return { ...line, text, plain: withoutEscapes(text).toLowerCase() };
}

/** A line from below `top` names its writer. `wanted` is marked. */
export function render(line, top, wanted) {
  if (line.remark) return element("div", { class: "remark" }, line.remark);
  let pieces = styled(line.text);
  if (pieces.length > MOST_PIECES) pieces = [{ text: withoutEscapes(line.text), style: {} }];
  const time = seconds(line.time);
  return element(
    "div",
    { class: line.stream === "stderr" && "stderr" },
    element("time", { title: moment(time) }, `${clock(time)} `),
    line.path !== top &&
      element("span", { class: "writer" }, `${line.path.slice(top ? top.length + 1 : 0)} `),
    pieces.map(({ text, style }) => {
      const span = element("span", {}, highlighted(text, wanted));
      Object.assign(span.style, style);
      return span;
    }),
  );
}

function highlighted(text, wanted) {
  if (!wanted) return text;
  const pattern = new RegExp(`(${wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text
    .split(pattern)
    .map((part, index) => (index % 2 && index < 20 ? element("mark", {}, part) : part));
}
