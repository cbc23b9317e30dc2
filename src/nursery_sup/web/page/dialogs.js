// Questions that need an answer, and notices that do not.

import { byId, element } from "./dom.js";

const NOTICE_MS = 4000;
const MOST_NOTICES = 4;

/** Resolves to whether the button named `verb` was chosen. Without a verb, it can only be closed. */
export function ask(title, content, verb = null) {
  const button = (text, answer, attributes) =>
    element("button", { onclick: () => dialog.close(answer), ...attributes }, text);
  const dialog = element(
    "dialog",
    { "aria-label": title },
    element("h2", {}, title),
    content,
    element(
      "div",
      { class: "buttons" },
      button(verb ? "Cancel" : "Close", ""),
      verb && button(verb, "yes", { class: "primary", autofocus: "" }),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/** Bad news stays until it is dismissed. */
export function notify(text, tone) {
  const dismiss = element(
    "button",
    { class: "quiet", "aria-label": "Dismiss", onclick: () => notice.remove() },
    "×",
  );
  const notice = element("div", { "data-tone": tone }, element("span", {}, text), dismiss);
  const notices = byId("notices");
  notices.append(notice);
  if (notices.children.length > MOST_NOTICES) notices.firstChild.remove();
  if (tone !== "bad") setTimeout(() => notice.remove(), NOTICE_MS);
}
