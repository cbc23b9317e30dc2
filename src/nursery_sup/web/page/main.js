// Logs in, and connects the parts of the page.

import { token } from "./api.js";
import { paintBanner } from "./banner.js";
import { closeDetail, paintDetail, TABS } from "./detail.js";
import { byId, element } from "./dom.js";
import { paintFeed } from "./feed.js";
import { onKey, showKeys } from "./keys.js";
import { recall, stayConnected } from "./link.js";
import { change, onChange, state } from "./state.js";
import { offerThemes } from "./theme.js";
import { paintTree } from "./tree.js";
import { explained } from "./words.js";

const SPANS = { "1m": 60, "5m": 300, "1h": 3600, "24h": 86400 };

let connection = null;

function connect() {
  disconnect();
  connection = new AbortController();
  change({ link: "connecting" });
  stayConnected(connection.signal).catch((error) => {
    showLogin(error.status === 401 ? "That token was refused." : explained(error));
  });
}

function disconnect() {
  connection?.abort();
  connection = null;
  closeDetail();
}

function logIn(value) {
  if (!/^[!-~]+$/.test(value)) return showLogin("A token has only ASCII letters, digits and symbols.");
  token.set(value);
  connect();
}

function showLogin(problem = "") {
  disconnect();
  token.forget();
  change({ trees: new Map(), access: null });
  byId("app").hidden = true;
  byId("login").hidden = false;
  byId("login-problem").textContent = problem;
  byId("token").value = "";
  byId("token").focus();
}

/** The address says what is selected, so that it can be shared. A token in it is taken out at once. */
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const tab = Object.hasOwn(TABS, given.get("tab")) ? given.get("tab") : "overview";
  if (given.has("tree"))
    change({ selected: { tree: given.get("tree"), path: given.get("path") ?? "" }, tab });
  if (!given.has("token")) return;
  history.replaceState(null, "", location.pathname);
  logIn(given.get("token"));
}

let writing = null;

// Browsers limit how often the address may change, and an arrow key repeats faster.
function writeAddress() {
  writing ??= setTimeout(() => {
    writing = null;
    const hash = `#${new URLSearchParams({ ...state.selected, tab: state.tab })}`;
    if (state.selected.tree && hash !== location.hash) history.replaceState(null, "", hash);
  }, 400);
}

function showSpan(span) {
  change({ span });
  for (const tree of state.trees.values()) if (tree.hasHistory) recall(tree);
}

onChange(() => {
  if (!connection || state.link === "connecting") return;
  if (byId("app").hidden) {
    byId("login").hidden = true;
    byId("app").hidden = false;
    byId("tree").focus({ focusVisible: false });
  }
  for (const button of byId("spans").children) button.ariaPressed = SPANS[button.textContent] === state.span;
  for (const paint of [paintBanner, paintTree, paintFeed, paintDetail, writeAddress]) paint();
});

for (const [name, span] of Object.entries(SPANS)) {
  byId("spans").append(element("button", { onclick: () => showSpan(span) }, name));
}
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  logIn(byId("token").value.trim());
});
byId("filter").addEventListener("input", (event) => change({ filter: event.target.value.trim() }));
byId("logout").addEventListener("click", () => showLogin());
offerThemes(change);
byId("keys").addEventListener("click", showKeys);
document.addEventListener("keydown", onKey);
addEventListener("hashchange", readAddress);
// A browser allows six connections to a server, and a tree should not be sampled for a tab that nobody sees.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) disconnect();
  else if (token.get()) connect();
});
setInterval(change, 1000);

readAddress();
if (!token.get()) showLogin(byId("login-problem").textContent);
else if (!connection) connect();
