// The lists of topics and groups. The broker filters and pages them.

import { fetchJSON } from "./api.js";
import { onTyped, Pager } from "./pager.js";
import { refresher } from "./refresh.js";
import { absent, cell, count, duration, element, exactDuration, fillTable, link, size } from "./text.js";

const pageRows = 10;
const notableAge = 10; // s

// list wires up a section's filter and paging, and returns its refresh function.
export function list(section, cells, onPage) {
  const filter = section.querySelector("input");
  const pager = new Pager(section, pageRows, () => refresh());
  const load = () => fetchJSON(`v1/status/${section.id}`, { filter: filter.value.trim(), offset: pager.offset, limit: pageRows });
  const refresh = refresher([section], load, (page) => {
    if (!page.counting && pager.turnBack(page.matched)) return;
    fillTable(section, page.rows.map(cells));
    pager.show(page.matched, describe(page));
    onPage?.(page);
  });

  function describe(page) {
    if (page.counting) return "Counting…";
    if (page.total === 0) return `No ${section.id} yet${section.id === "groups" ? ". One appears when a consumer with a group.id joins." : ""}`;
    if (page.matched === 0) return `No match among ${count(page.total)}`;
    const age = page.age_seconds < notableAge ? "" : `, as of ${duration(Math.round(page.age_seconds))} ago`;
    return pager.range(page.matched) + age;
  }

  onTyped(filter, () => pager.turnTo(0));
  return refresh;
}

export function retentionLimits(retention) {
  if (!retention) return absent;
  const limits = [];
  if (retention.compacted) limits.push("each key's last value");
  if (retention.consumed) limits.push("unread");
  if (retention.ms >= 0) limits.push(exactDuration(retention.ms));
  if (retention.bytes >= 0) limits.push(`${size(retention.bytes)} a partition`);
  return limits.join(", ") || "everything";
}

export function topicCells(topic) {
  const name = cell("", link("topic", topic.name));
  if (topic.delayed_records > 0) name.append(" ", element("small", {}, `+${count(topic.delayed_records)} delayed`));
  return [
    name,
    cell("soft", retentionLimits(topic.retention)),
    cell("number soft", count(topic.partitions)),
    cell("number soft", count(topic.records)),
    cell("number", size(topic.bytes)),
  ];
}

export function groupCells(group) {
  return [cell("", link("group", group.name)), cell("soft", group.has_members ? "active" : "empty"), cell("number", count(group.lag))];
}
