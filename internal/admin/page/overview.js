// The first page: jobs, stored bytes, the lists of topics and groups, events and brokers.

import { fetchJSON } from "./api.js";
import { events } from "./events.js";
import { groupCells, list, topicCells } from "./lists.js";
import { markFresh, markStale, refresher } from "./refresh.js";
import { absent, cell, count, duration, element, fill, fillTable, fromTemplate, isolated, moment, plural, size, tinted, visible } from "./text.js";
import { showTimeline } from "./timeline.js";

const levels = { ok: "ok", paused: "warning", saturated: "warning", lagging: "warning", failing: "trouble", stalled: "trouble" };
const money = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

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
  const cells = [
    cell("", tinted(element("i", { className: "swatch" }), place), isolated(job.name)),
    cell(`state ${levels[job.state] ?? ""}`, job.state),
    cell("soft", saturation(job, place)),
    cell("number", job.lag_seconds === undefined ? absent : duration(+job.lag_seconds.toFixed(1))),
    cell("number soft", job.cycles === 0 ? absent : count(job.items)),
    cell("number soft", nextRun(job)),
  ];
  const note = jobNote(job);
  return note ? [cells, [element("td", { className: "note", colSpan: cells.length }, visible(note))]] : [cells];
}

function price(amount) {
  return amount > 0 && amount < 0.005 ? "< 0.01" : money.format(amount);
}

// showOptional hides a figure and its term unless there is a text.
function showOptional(figure, text) {
  figure.hidden = figure.previousElementSibling.hidden = !text;
  fill(figure, text || "");
}

function showStorage(find, { storage, undo_bytes: undo, cost }) {
  fill(find("#stored"), size(storage.bytes));
  fill(find("#objects"), `in ${plural(storage.objects, "object")}`);
  for (const part of ["live", "pinned", "dead"]) {
    const bytes = storage[`${part}_bytes`];
    fill(find(`#${part}`), size(bytes));
    find(`.split .${part}`).style.flexGrow = bytes;
  }
  showOptional(find("#undo"), undo > 0 && size(undo));
  const { storage: stored = 0, requests = 0 } = cost ?? {};
  showOptional(find("#cost"), stored + requests > 0 && price(stored + requests));
  fill(find("#cost-parts"), `storage ${price(stored)}, requests ${price(requests)}`);
}

function showMerging(find, { format, merging }) {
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

function showFirstSteps(section, address) {
  fill(section.querySelector(".address"), visible(address));
  const brokers = `--brokers ${visible(address)}`;
  const line = (command) => element("div", {}, command, " ", element("span", {}, brokers)); // which wraps as a whole
  fill(section.querySelector("pre"), line("echo hello | ebb produce greetings"), line("ebb consume greetings --group readers"));
}

export function overview() {
  const root = fromTemplate("overview-view");
  const find = (selector) => root.querySelector(selector);
  const ofCluster = [find("#storage"), find("#brokers")];
  const recent = events();
  find("#brokers").before(recent.root);
  let jobs, address, empty;
  const offerFirstSteps = () => (find("#start").hidden = !(empty && address));

  function showStatus(status) {
    const first = !jobs;
    jobs = status.jobs;
    if (first) refreshTimeline();
    markFresh(find("#jobs"));
    fillTable(find("#jobs"), jobs.flatMap(jobRows));
    fill(find("#forced"), status.forced_shutdown ? `the last forced shutdown was on ${moment(status.forced_shutdown)}` : "");
    if (!status.storage) return ofCluster.forEach((section) => markStale(section, "The control plane is unavailable"));
    ofCluster.forEach(markFresh);
    showStorage(find, status);
    showMerging(find, status);
    const brokers = status.brokers ?? [];
    fill(find("#brokers ul"), ...brokers.map((broker) => brokerItem(broker, status.broker)));
    address = (brokers.find((broker) => broker.id === status.broker) ?? brokers[0])?.address;
    showFirstSteps(find("#start"), address ?? "");
    offerFirstSteps();
  }

  function showFailure(reason) {
    for (const section of [find("#jobs"), ...ofCluster]) markStale(section, reason);
    fillTable(find("#jobs"), (jobs ?? []).flatMap(({ name }, place) => jobRows({ name, state: "unknown", cycles: 0 }, place)));
  }

  const refreshTimeline = refresher([find("#timeline")], () => fetchJSON("v1/status/cycles"), (timeline) => showTimeline(find("#timeline"), timeline, jobs ?? []));
  const refreshTopics = list(find("#topics"), topicCells, (page) => {
    empty = page.total === 0 && !page.counting;
    offerFirstSteps();
  });
  return { root, showStatus, showFailure, refreshers: [refreshTimeline, refreshTopics, list(find("#groups"), groupCells), recent.refresh] };
}
