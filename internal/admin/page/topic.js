// The page of a topic: its partitions, settings, dead bytes and events.

import { describeFailure, fetchJSON, orMissing } from "./api.js";
import { events } from "./events.js";
import { describeDeadBytes, describeErasure, describePartition } from "./explain.js";
import { retentionLimits } from "./lists.js";
import { onTyped, Pager } from "./pager.js";
import { refresher } from "./refresh.js";
import { cell, count, element, exact, fill, fillFacts, fillTable, fromTemplate, moment, settingValue, shownName, size, visible } from "./text.js";

const pageRows = 10;
const maxPartitions = 100000;
const measureTimeout = 50000; // ms; longer than the broker's timeout for a request

function partitionCells(p, now) {
  return [
    cell("", String(p.partition)), cell("offset soft", exact(p.start)), cell("offset soft", exact(p.end)),
    cell("number", size(p.bytes)), cell("number soft", count(p.delayed)), cell("prose", ...describePartition(p, now)),
  ];
}

function settingCells({ key, value, source, prefix, inert }) {
  const tone = source === "default" ? "soft" : "";
  return [
    cell(tone, visible(key)),
    cell(tone, element("bdi", {}, settingValue(key, value)), inert ? element("small", {}, " has no effect") : ""),
    cell(tone, prefix ? `${source} ${visible(prefix)}` : source),
  ];
}

function facts(topic) {
  const delayed = topic.delayed_records > 0 ? [["Delayed", count(topic.delayed_records)]] : [];
  return [["Size", size(topic.bytes)], ["Records", count(topic.records)], ...delayed, ["Partitions", count(topic.partitions)], ["Keeps", retentionLimits(topic.retention)]];
}

// partitions wires up that section, and returns its refresh function. knownTotal may give undefined or an old figure.
function partitions(section, path, knownTotal) {
  const pager = new Pager(section, pageRows, () => refresh());
  async function load() {
    try {
      return await orMissing(fetchJSON(path, { from: pager.offset }));
    } catch (error) {
      if (error.status !== 400 || pager.offset === 0) throw error;
      if (!pager.turnBack(knownTotal() ?? 0)) pager.turnTo(0); // there is no such partition
      return null;
    }
  }
  const refresh = refresher([section], load, (answer) => {
    section.hidden = !answer;
    if (!answer) return;
    const shown = answer.partitions.slice(0, pageRows);
    const total = answer.next ? Math.max(knownTotal() ?? 0, answer.next + 1) : answer.partitions.at(-1).partition + 1;
    const of = answer.next && !(knownTotal() > answer.next) ? `over ${count(answer.next)}` : count(total);
    fillTable(section, shown.map((p) => partitionCells(p, answer.now)));
    pager.show(total, `${shown[0].partition}–${shown.at(-1).partition} of ${of}`);
  });
  const wanted = section.querySelector("input");
  onTyped(wanted, () => pager.turnTo(Math.min(Math.floor(wanted.valueAsNumber) || 0, maxPartitions)));
  return refresh;
}

// Measuring costs requests to the object store, so it waits for a click.
function measureOnClick(section, path) {
  const button = section.querySelector("button");
  const result = section.querySelector(".measured");
  button.addEventListener("click", async () => {
    button.disabled = true;
    fill(result, element("p", {}, "Measuring…"));
    const failed = (error) => [element("p", { className: "notice" }, visible(describeFailure(error)))];
    fill(result, ...(await fetchJSON(`${path}/storage`, {}, measureTimeout).then(describeDeadBytes, failed)));
    button.disabled = false;
  });
}

export function topicView(name) {
  const root = fromTemplate("topic-view");
  const find = (selector) => root.querySelector(selector);
  const subject = find("#subject");
  const missing = find(".missing");
  fill(find(".name bdi"), shownName(name));
  if (!/^[\w.-]{1,249}$/.test(name) || name === "." || name === "..") { // nor could it be part of a path
    root.replaceChildren(subject);
    missing.hidden = false;
    fill(missing, "No topic can have this name: a name has up to 249 ASCII letters, digits, '.', '_' and '-'.");
    return { root, name, refreshers: [] };
  }

  const path = `v1/explain/${name}`;
  const recent = events("topic", name);
  root.append(recent.root);
  measureOnClick(find("#dead-bytes"), path);
  let topic, exists, deletedAt;

  function showSubject() {
    fillFacts(subject, topic && exists !== false ? facts(topic) : []);
    missing.hidden = exists !== false;
    fill(missing, deletedAt ? `This topic was deleted on ${moment(deletedAt)}. "ebb undo list" shows whether it can be brought back.` : "There is no such topic.");
  }

  const refreshPartitions = partitions(find("#partitions"), path, () => topic?.partitions);
  const refreshFacts = refresher([subject], () => fetchJSON("v1/status/topics", { filter: name, limit: 1 }), ({ rows }) => {
    topic = rows.find((row) => row.name === name);
    showSubject();
  });
  const refreshSettings = refresher([find("#settings")], () => orMissing(fetchJSON(`v1/config/topics/${name}`)), (answer) => {
    exists = answer !== null;
    find("#settings").hidden = !exists;
    const isDefault = (setting) => setting.source === "default";
    fillTable(find("#settings"), (answer?.settings ?? []).toSorted((a, b) => isDefault(a) - isDefault(b)).map(settingCells));
    showSubject();
  });
  const refreshErasure = refresher([find("#dead-bytes")], () => fetchJSON(`${path}/erasure`), (erasure) => {
    deletedAt = erasure.deleted_at;
    fill(find(".erasure"), describeErasure(erasure));
    showSubject();
  });
  return { root, name, refreshers: [refreshFacts, refreshPartitions, refreshSettings, refreshErasure, recent.refresh] };
}
