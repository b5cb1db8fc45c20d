// Builds elements, and formats numbers. Nothing here parses a string as markup.

export const absent = "–";

// element makes an element with the given properties. A child that is a string becomes text.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// fill replaces children only if they differ, so that a refresh keeps what the reader has selected.
export function fill(parent, ...children) {
  const next = parent.cloneNode();
  next.append(...children);
  if (!next.isEqualNode(parent)) parent.replaceChildren(...next.childNodes);
}

// visible escapes the characters that would hide, or reorder the text around them.
export function visible(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

export function cell(className, ...children) {
  return element("td", { className }, ...children);
}

// nameCell holds a user's text, which may be too long for it or run from right to left.
export function nameCell(name, ...before) {
  return element("td", { title: visible(name) }, ...before, element("bdi", {}, visible(name)));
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

export function plural(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; bytes >= 1023.5; bytes /= 1024) unit++;
  return `${+bytes.toFixed(bytes < 100 ? 1 : 0)} ${units[unit]}`;
}

export function duration(seconds) {
  for (const [length, unit] of [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]]) {
    if (seconds >= length) return `${whole.format(+(seconds / length).toFixed(1))} ${unit}`;
  }
  return seconds === 0 ? "0 s" : `${+(seconds * 1000).toPrecision(3)} ms`;
}

export function moment(time) {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}
