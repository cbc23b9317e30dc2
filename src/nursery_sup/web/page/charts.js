// CPU and memory over time: the samples taken while the page is open, after those that history has.

import { call, pause } from "./api.js";
import { blank, palette, timeScale } from "./canvas.js";
import { element, setText } from "./dom.js";
import { now, state } from "./state.js";
import { drawTickLabel } from "./timeline.js";
import { bytes, percent } from "./words.js";

const POINTS = 120;
const RECALL_SECONDS = 60;
const AXIS_HEIGHT = 16;
const MEASURES = [
  { name: "CPU", column: 1, format: percent, least: 1, colour: "busy" },
  { name: "Memory", column: 2, format: bytes, least: 1e6, colour: "later" },
];

export function usageCharts(tree, path, signal) {
  const charts = MEASURES.map((measure) => {
    const [value, canvas] = [element("b"), element("canvas", { role: "img" })];
    const caption = element("figcaption", {}, element("h3", {}, measure.name), value);
    return { ...measure, value, canvas, node: element("figure", { class: "chart" }, caption, canvas) };
  });
  let past = [];
  let asked = null;

  async function recall() {
    const { span } = (asked = { span: state.span, time: now() });
    await pause(80, signal);
    const until = now();
    const trends = await call(tree, "trend", { path, since: until - span, until, points: POINTS }, signal);
    if (span === state.span) past = summed(trends, until - span, span / POINTS);
  }

  function paint() {
    const due = asked?.span !== state.span || now() - asked.time > RECALL_SECONDS;
    if (tree.hasHistory && due) recall().then(paint, () => {});
    const live = tree.samples.get(path) ?? [];
    const samples = [...past.filter(([time]) => time < (live[0]?.[0] ?? Infinity)), ...live];
    const latest = tree.rows.has(path) && tree.usage(path);
    for (const chart of charts) {
      chart.node.hidden = !samples.length;
      setText(chart.value, latest ? chart.format(latest[chart.column]) : "–");
      if (samples.length) draw(chart, samples, tree.runs.get(path) ?? []);
    }
  }

  return { nodes: charts.map((chart) => chart.node), paint };
}

function summed(trends, start, period) {
  const samples = [];
  for (let index = 0; index < POINTS; index++) {
    const present = trends.filter((trend) => trend.memory[index] !== null);
    const sum = (field) => present.reduce((total, trend) => total + trend[field][index], 0);
    if (present.length) samples.push([start + (index + 0.5) * period, sum("cpu_percent"), sum("memory")]);
  }
  return samples;
}

function draw({ canvas, column, format, least, colour, name }, all, runs) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const context = blank(canvas, width, height);
  const colours = palette();
  const scale = timeScale(now(), state.span, width - 6);
  const samples = all.filter(([time]) => time >= scale.start);
  const peak = Math.max(0, ...samples.map((sample) => sample[column]));
  const top = roundUp(Math.max(peak * 1.15, least));
  const floor = height - AXIS_HEIGHT;
  const y = (value) => floor - (value / top) * floor;
  canvas.ariaLabel = `${name}: at most ${format(peak)} in ${samples.length} samples`;

  context.fillStyle = colours.line;
  for (const level of [top, top / 2, 0]) context.fillRect(0, Math.round(y(level)), scale.width, 1);
  Object.assign(context, { strokeStyle: colours[colour], fillStyle: colours[colour], lineWidth: 1.5 });
  Object.assign(context, { lineJoin: "round", lineCap: "round" });
  for (const stretch of stretches(samples, runs)) {
    const line = new Path2D();
    line.moveTo(scale.x(stretch[0][0]) - 1, y(stretch[0][column])); // So that a lone sample shows.
    for (const sample of stretch) line.lineTo(scale.x(sample[0]), y(sample[column]));
    context.stroke(line);
    for (const [time] of [stretch.at(-1), stretch[0]]) line.lineTo(scale.x(time), floor);
    context.globalAlpha = 0.13;
    context.fill(line);
    context.globalAlpha = 1;
  }
  if (samples.length) {
    context.beginPath();
    context.arc(scale.x(samples.at(-1)[0]), y(samples.at(-1)[column]), 2.5, 0, 2 * Math.PI);
    context.fill();
  }
  context.fillStyle = colours.faint;
  context.fillText(format(top).replace(".0", ""), 0, 12);
  context.textAlign = "center";
  for (const tick of scale.ticks) drawTickLabel(context, scale, tick, height - 3);
}

/** Splits samples where a run ended or they stop for a while: no line is drawn over what was not measured. */
function stretches(samples, runs) {
  const longest = Math.max(130, (3 * state.span) / POINTS);
  const found = [];
  samples.forEach((sample, index) => {
    const [from, to] = [samples[index - 1]?.[0] ?? -Infinity, sample[0]];
    if (to - from > longest || runs.some(({ time }) => from < time && time <= to)) found.push([]);
    found.at(-1).push(sample);
  });
  return found;
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}
