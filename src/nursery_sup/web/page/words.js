// Numbers, times and events as people read them.

export const seconds = (text) => Date.parse(text) / 1000;

export function duration(length) {
  const whole = Math.floor(Math.max(length, 0));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
  return `${Math.floor(whole / 86400)} d ${Math.floor((whole % 86400) / 3600)} h`;
}

export function preciseDuration(length) {
  if (length < 1) return `${Math.round(length * 1000)} ms`;
  return length < 10 ? `${length.toFixed(1)} s` : duration(length);
}

export function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), units.length - 1);
  const value = count / 1000 ** power;
  return `${value.toFixed(power && value < 100 ? 1 : 0)} ${units[power]}`;
}

export const percent = (value) => `${value.toFixed(value < 100 ? 1 : 0)}%`;

export function clock(time) {
  const date = new Date(time * 1000);
  return [date.getHours(), date.getMinutes(), date.getSeconds()]
    .map((part) => `${part}`.padStart(2, "0"))
    .join(":");
}

/** The time of day, after the date unless that is today. */
export function moment(time) {
  const date = new Date(time * 1000);
  if (date.toDateString() === new Date().toDateString()) return clock(time);
  return `${date.toLocaleDateString(undefined, { month: "short", day: "numeric" })} ${clock(time)}`;
}

export const spaced = (name) => name.replaceAll("_", " ");

export const explained = (error) => [error.message, error.hint].filter(Boolean).join("\n");

const TONES = {
  bad: ["crashed", "start_failed", "failed", "gave_up", "stuck", "job_failed", "unkillable"],
  wary: ["restarting", "unhealthy", "blocked", "skipped", "output_lost", "command_failed"],
  good: ["ready", "exited"],
};

/** Whether an event of this type is good or bad news. */
export const toneOf = (type) => Object.keys(TONES).find((tone) => TONES[tone].includes(type)) ?? "plain";
