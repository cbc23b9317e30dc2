// What the timeline and the charts share: a sharp canvas, the theme's colours, and round times.

import { element } from "./dom.js";

const NAMES = ["line", "rule", "faint", "card", "run", "past", "busy", "cascade", "bad", "later"];
const STEPS = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400];
const dark = matchMedia("(prefers-color-scheme: dark)");
const palettes = new Map();

/** A canvas cannot read `light-dark()`, so an element resolves each colour. */
export function palette() {
  const theme = `${document.documentElement.dataset.theme} ${dark.matches}`;
  if (!palettes.has(theme)) {
    const probe = document.body.appendChild(element("span"));
    const colours = NAMES.map((name) => {
      probe.style.color = `var(--${name})`;
      return [name, getComputedStyle(probe).color];
    });
    palettes.set(theme, {
      ...Object.fromEntries(colours),
      font: `10px ${getComputedStyle(probe).fontFamily}`,
    });
    probe.remove();
  }
  return palettes.get(theme);
}

/** Clears the canvas, and returns a context that measures in CSS pixels. */
export function blank(canvas, width, height) {
  const scale = devicePixelRatio;
  const [across, down] = [Math.round(width * scale), Math.round(height * scale)];
  if (canvas.width !== across || canvas.height !== down)
    Object.assign(canvas, { width: across, height: down });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(scale, scale);
  context.font = palette().font;
  return context;
}

/** Maps the `span` seconds before `end` onto `width` pixels, with ticks at round local times. */
export function timeScale(end, span, width) {
  const start = end - span;
  const step = STEPS.find((each) => (each / span) * width >= 58) ?? span;
  const zone = new Date().getTimezoneOffset() * 60;
  const ticks = [];
  for (let tick = Math.ceil((start - zone) / step) * step + zone; tick <= end; tick += step) ticks.push(tick);
  return { start, end, width, ticks, step, x: (time) => ((time - start) / span) * width };
}
