// Polls the broker for its status, and shows it. The page changes nothing.

import { groupCells, list, topicCells } from "./lists.js";
import { absent, cell, count, duration, element, fill, moment, nameCell, plural, size, tinted, visible } from "./text.js";
import { showTimeline } from "./timeline.js";

const refreshGap = 2000; // ms
const requestTimeout = 8000; // ms; longer than the broker's timeout for its control plane

const levels = { ok: "ok", paused: "warning", saturated: "warning", lagging: "warning", failing: "trouble", stalled: "trouble" };
const narrow = matchMedia("(max-width: 640px)"); // where the style sheet drops the optional columns
const find = (selector) => document.querySelector(selector);

// APIError is an error response of the broker, as opposed to a network failure.
class APIError extends Error {}

// fetchJSON keeps a proxy's path, and drops a password from the page's address, which fetch would refuse.
async function fetchJSON(path) {
  const response = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(requestTimeout) });
  const body = await response.json();
  if (!response.ok) throw new APIError(body.error);
  return body;
}

function showVerdict({ level, summary, detail = "No job has a backlog." }) {
  find("#verdict").className = level;
  fill(find("#summary"), summary);
  fill(find("#detail"), visible(detail));
  document.title = `${summary} · Ebb`;
}

function saturation(job, place) {
  if (job.cycles === 0) return absent;
  const share = `${Math.round((100 * job.saturated_cycles) / job.cycles)}%`;
  const bar = tinted(element("i", { className: "bar" }), place);
  bar.style.setProperty("--share", share);
  const title = `${count(job.saturated_cycles)} of ${plural(job.cycles, "cycle")} left work behind`;
  return element("div", { className: "share", title }, bar, element("span", {}, share));
}

// A figure below a second would only flicker.
function nextRun({ next_run_seconds: seconds }) {
  if (seconds === undefined) return absent;
  return seconds <= 1 ? "≤ 1 s" : duration(Math.ceil(seconds));
}

function jobNote(job) {
  if (job.pause) return `Since ${moment(job.pause.since)}${job.pause.reason && ": "}${job.pause.reason}`;
  const parts = [job.holder && `Runs on ${job.holder}`, job.backoff_seconds && `Backs off for ${duration(job.backoff_seconds)}`, job.error];
  return parts.filter(Boolean).join(" · ");
}

function jobRows(job, place) {
  const rows = [element("tr", {},
    nameCell(job.name, tinted(element("i", { className: "swatch" }), place)),
    cell(`state ${levels[job.state] ?? ""}`, job.state),
    cell("soft", saturation(job, place)),
    cell("number", job.lag_seconds === undefined ? absent : duration(+job.lag_seconds.toFixed(1))),
    cell("number soft optional", job.cycles === 0 ? absent : count(job.items)),
    cell("number soft optional", nextRun(job)))];
  const note = jobNote(job);
  if (note) {
    const full = element("td", { className: "note", colSpan: narrow.matches ? 4 : 6 }, visible(note));
    rows.push(element("tr", {}, full));
  }
  return rows;
}

function showStorage(storage) {
  fill(find("#stored"), size(storage.bytes));
  fill(find("#objects"), `in ${plural(storage.objects, "object")}`);
  for (const part of ["live", "pinned", "dead"]) {
    const bytes = storage[`${part}_bytes`];
    fill(find(`#${part}`), size(bytes));
    find(`.split .${part}`).style.flexGrow = bytes;
  }
}

function showMerging({ format, merging }) {
  const waiting = format.waiting.length > 0 && "needs ebb upgrade";
  const overdue = merging.erasure_overdue_seconds > 0 && `overdue by ${duration(merging.erasure_overdue_seconds)}`;
  fill(find("#merge-lag"), waiting || duration(merging.lag_seconds));
  const left = Math.max(Date.parse(merging.next_erasure_deadline) - Date.now(), 0) / 1000;
  fill(find("#erasure"), waiting || overdue || (merging.next_erasure_deadline ? `in ${duration(left)}` : "none"));
}

function brokerItem(broker, self) {
  const notes = [broker.address, broker.zone, broker.id === self && "this one"].filter(Boolean).join(" · ");
  return element("li", {}, element("b", {}, broker.id), " ", element("bdi", { className: "soft" }, visible(notes)));
}

function showStatus(status) {
  showVerdict(status.verdict);
  fill(find("#self"), `broker ${status.broker}`);
  fill(find("#jobs tbody"), ...status.jobs.flatMap(jobRows));
  fill(find("#forced"), status.forced_shutdown ? `the last forced shutdown was on ${moment(status.forced_shutdown)}` : "");
  for (const section of ["#storage", "#brokers"]) find(section).classList.toggle("stale", !status.storage);
  if (status.storage) {
    showStorage(status.storage);
    showMerging(status);
    fill(find("#brokers ul"), ...(status.brokers ?? []).map((broker) => brokerItem(broker, status.broker)));
  }
}

let lastHeard;

async function refreshStatus() {
  let status, timeline;
  try {
    [status, timeline] = await Promise.all([fetchJSON("v1/status"), fetchJSON("v1/status/cycles")]);
  } catch (error) {
    const summary = error instanceof APIError ? `The broker says: ${error.message}` : "The broker is unreachable";
    showVerdict({ level: "trouble", summary, detail: `Trying again.${lastHeard ? ` The figures below are from ${moment(lastHeard)}.` : ""}` });
  }
  find("main").classList.toggle("stale", !status);
  if (status) {
    lastHeard = Date.now();
    showStatus(status);
    showTimeline(find("#timeline"), timeline, status.jobs);
  }
}

// repeat never overlaps a refresh with the next, and sends no request while the page is hidden.
async function repeat(refresh) {
  for (;;) {
    await refresh();
    await new Promise((resolve) => setTimeout(resolve, refreshGap));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

repeat(refreshStatus);
repeat(list(find("#topics"), fetchJSON, topicCells));
repeat(list(find("#groups"), fetchJSON, groupCells));
