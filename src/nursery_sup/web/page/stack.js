// Where the child's tasks are waiting.

import { call } from "./api.js";
import { element } from "./dom.js";
import { explained } from "./words.js";

const MOST_CHARACTERS = 100_000;

export function openStack(panel, tree, path, signal) {
  const stack = element("pre", { class: "quote", id: "stack" }, " ");
  async function look() {
    const text = await call(tree, "stack", { path }, signal).catch(explained);
    const cut = text.length > MOST_CHARACTERS ? "\n… Select a child to see the rest." : "";
    stack.textContent = text.slice(0, MOST_CHARACTERS) + cut;
  }
  panel.append(element("div", { class: "sheet" }, element("button", { onclick: look }, "Look again"), stack));
  look();
}
