// Keeps sections up to date, and says so in each that is not.

import { describeFailure } from "./api.js";
import { element, fill, moment, visible } from "./text.js";

const leastGap = 2000; // ms
const longestGap = 30000; // ms
const gapFactor = 5; // times as long as the last refresh took, so that a costly one is rare

const freshAt = new WeakMap(); // by section

export function markFresh(section) {
  freshAt.set(section, Date.now());
  section.classList.remove("stale");
  section.querySelector(":scope > .notice")?.remove();
}

export function markStale(section, reason) {
  section.classList.add("stale");
  if (!section.querySelector(":scope > .notice")) section.querySelector("h2").after(element("p", { className: "notice" }));
  const age = freshAt.has(section) ? `Out of date: last read on ${moment(freshAt.get(section))}.` : "Not loaded.";
  fill(section.querySelector(":scope > .notice"), `${age} ${visible(reason)}`);
}

// refresher returns a function that loads an answer and shows it, or marks the sections as stale.
// It reports whether it got an answer.
export function refresher(sections, load, show) {
  let latest = 0; // of the requests, whose answers may overtake each other
  return async () => {
    const request = ++latest;
    const { answer, error } = await load().then((answer) => ({ answer }), (error) => ({ error }));
    if (request !== latest) return false;
    for (const section of sections) error ? markStale(section, describeFailure(error)) : markFresh(section);
    if (!error) show(answer);
    return !error;
  };
}

// repeat calls refresh until the signal is aborted. It never overlaps a refresh with the next,
// and sends no request while the page is hidden, unless it is told to.
export async function repeat(refresh, signal, { whileHidden = false } = {}) {
  while (!signal.aborted) {
    const began = performance.now();
    const gap = (await refresh()) ? gapFactor * (performance.now() - began) : 0;
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(gap, leastGap), longestGap)));
    if (document.hidden && !whileHidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
