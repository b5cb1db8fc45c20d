// Builds elements, and formats numbers. Nothing here parses a string as markup.

export const absent = "–";

// element makes an element with the given properties. A child that is a string becomes text.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// fromTemplate returns a copy of one of the page's templates, in an element that takes no part in the layout.
export function fromTemplate(id) {
  return element("div", { className: "view" }, document.getElementById(id).content.cloneNode(true));
}

// fill replaces only the nodes that differ, so that a refresh keeps the reader's selection and focus.
export function fill(parent, ...children) {
  const old = [...parent.childNodes];
  for (const [i, child] of children.entries()) {
    const next = typeof child === "object" ? child : document.createTextNode(child);
    if (!old[i]) parent.append(next);
    else if (old[i].cloneNode().isEqualNode(next.cloneNode())) fill(old[i], ...next.childNodes);
    else old[i].replaceWith(next);
  }
  for (const extra of old.slice(children.length)) extra.remove();
}

// fillTable takes the cells of each row. It labels each with its column, for a phone, which shows no headings.
export function fillTable(section, rows) {
  const table = section.querySelector("table");
  const headings = table.tHead.rows[0].cells;
  for (const cells of rows) {
    for (let i = 1; i < cells.length; i++) cells[i].dataset.label = headings[i].textContent;
  }
  fill(table.tBodies[0], ...rows.map((cells) => element("tr", {}, ...cells)));
  table.hidden = rows.length === 0;
}

// fillFacts takes pairs of a term and its value.
export function fillFacts(section, facts) {
  fill(section.querySelector(".facts"), ...facts.map(([term, value]) => element("div", {}, element("dt", {}, term), element("dd", {}, value))));
}

// visible escapes the characters that would hide, or reorder the text around them.
export function visible(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

// shownName quotes a name that is empty or has a space at either end, which would not show.
export function shownName(name) {
  const text = visible(name);
  return text === "" || text !== text.trim() ? `"${text}"` : text;
}

// isolated holds a user's text, which may run from right to left.
export function isolated(text) {
  return element("bdi", {}, shownName(text));
}

// link leads to the page of a "topic" or a "group".
export function link(kind, name) {
  return element("a", { href: `#${new URLSearchParams({ [kind]: name })}` }, isolated(name));
}

export function cell(className, ...children) {
  return element("td", { className }, ...children);
}

// tinted gives target the colour of the job at that place in the list.
export function tinted(target, place) {
  target.style.setProperty("--tint", `var(--job${place % 6})`);
  return target;
}

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export function count(n) {
  return (n < 1e6 ? whole : compact).format(n);
}

// exact is for offsets, which are of no use when rounded.
export function exact(n) {
  return whole.format(n);
}

export function plural(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; bytes >= 1023.5; bytes /= 1024) unit++;
  return `${+bytes.toFixed(bytes < 100 ? 1 : 0)} ${units[unit]}`;
}

const timeUnits = [[86400000, "d"], [3600000, "h"], [60000, "min"], [1000, "s"], [1, "ms"]];

// exactDuration is for settings, and drops nothing: 25 hours are "1 d 1 h".
export function exactDuration(ms) {
  const parts = [];
  for (const [length, unit] of timeUnits) {
    if (ms >= length) parts.push(`${whole.format(Math.floor(ms / length))} ${unit}`);
    ms %= length;
  }
  return parts.join(" ") || "0 s";
}

// duration is for measured times, and rounds to two units.
export function duration(seconds) {
  if (seconds < 1) return seconds === 0 ? "0 s" : `${+(seconds * 1000).toPrecision(3)} ms`;
  if (seconds < 60) return `${+seconds.toFixed(1)} s`;
  const [step] = timeUnits[timeUnits.findIndex(([length]) => seconds * 1000 >= length) + 1];
  return exactDuration(Math.round((seconds * 1000) / step) * step);
}

// fromNow takes both times from the broker, as the reader's clock may differ.
export function fromNow(time, now) {
  const seconds = Math.round((Date.parse(time) - Date.parse(now)) / 1000);
  if (seconds > 100 * 365 * 86400) return "in over a century";
  return seconds === 0 ? "now" : seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`;
}

// settingValue adds what a bare number means.
export function settingValue(key, value) {
  const n = /^-?\d+$/.test(value) ? Number(value) : NaN;
  let meaning;
  if (n === -1 && /^(log\.)?retention\./.test(key) || n >= 2 ** 63) meaning = "no limit";
  else if (n === 0 && key === "dedupe.retention") meaning = "for ever";
  else if (n > 0 && key.endsWith(".ms") && Number.isSafeInteger(n)) meaning = exactDuration(n);
  else if (n >= 1024 && key.endsWith(".bytes")) meaning = size(n);
  return meaning ? `${value} (${meaning})` : shownName(value);
}

export function moment(time) {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}
