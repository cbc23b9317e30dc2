// Light or dark: the system's choice, until the visitor makes one.

import { byId } from "./dom.js";

const KEY = "nursery-sup theme";

export function offerThemes(onSwitch = () => {}) {
  const { dataset } = document.documentElement;
  if (localStorage.getItem(KEY)) dataset.theme = localStorage.getItem(KEY);
  byId("theme").addEventListener("click", () => {
    const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem(KEY, (dataset.theme = dark ? "light" : "dark"));
    onSwitch();
  });
}
