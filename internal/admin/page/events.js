// The latest events of the cluster, or of one topic or group.

import { fetchJSON, orMissing } from "./api.js";
import { refresher } from "./refresh.js";
import { cell, element, fillTable, fromTemplate, isolated, link, moment, settingValue, visible } from "./text.js";

const shown = 10;
const searched = 100; // as a user, a prefix, a topic and a group can all have one name

const kindOf = (event) => event.action.split(".")[0];

function subject(event) {
  if (event.subject === undefined) return [];
  return [["topic", "group"].includes(kindOf(event)) ? link(kindOf(event), event.subject) : isolated(event.subject)];
}

function change({ action, key = "", old, new: next }) {
  const value = (text) => element("bdi", {}, settingValue(key, text));
  const parts = key ? [isolated(key), old === undefined && next === undefined ? "" : ": "] : [];
  if (old !== undefined && next !== undefined) return [...parts, value(old), " → ", value(next)];
  if (old !== undefined) return [...parts, action.endsWith(".config") ? "unset, was " : "was ", value(old)];
  return next === undefined ? parts : [...parts, value(next)];
}

function author({ user, remote }) {
  const parts = user ? [isolated(user), " "] : [];
  return remote ? [...parts, element("bdi", { className: "soft" }, visible(remote))] : parts;
}

function eventCells(event) {
  return [
    cell("", visible(event.action)), cell("", ...subject(event)), cell("", ...change(event)), cell("", ...author(event)), cell("soft", moment(event.time)),
  ];
}

// events returns a section and its refresh function. The section is hidden if the broker has no route for events.
export function events(kind, name) {
  const root = fromTemplate("events-view");
  const section = root.firstElementChild;
  const load = () => orMissing(fetchJSON("v1/events", kind ? { limit: searched, subject: name } : { limit: shown }));
  const refresh = refresher([section], load, (answer) => {
    section.hidden = !answer;
    const own = (answer?.events ?? []).filter((event) => !kind || kindOf(event) === kind && (event.subject ?? "") === name);
    fillTable(section, own.slice(0, shown).map(eventCells));
    section.querySelector(".none").hidden = own.length > 0;
  });
  return { root, refresh };
}
