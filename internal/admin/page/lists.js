// The lists of topics and groups. The broker filters and pages them.

import { absent, cell, count, duration, element, fill, nameCell, size } from "./text.js";

const pageRows = 10;
const typingPause = 150; // ms
const notableAge = 10; // s

// list wires up a section's filter and paging, and returns its refresh function, which never throws.
export function list(section, fetchJSON, cells) {
  const filter = section.querySelector("input");
  const [place, previous, next] = section.querySelector("nav").children;
  let offset = 0;
  let latest = 0; // of the requests, whose answers may overtake each other
  let typing;

  async function refresh() {
    const request = ++latest;
    const query = new URLSearchParams({ filter: filter.value.trim(), offset, limit: pageRows });
    const page = await fetchJSON(`v1/status/${section.id}?${query}`).catch(() => null);
    if (request !== latest) return;
    section.classList.toggle("stale", !page);
    if (!page) return;
    if (offset > 0 && offset >= page.matched && !page.counting) { // the list has shrunk
      return turnTo(Math.floor((page.matched - 1) / pageRows) * pageRows);
    }
    fill(section.querySelector("tbody"), ...page.rows.map((row) => element("tr", {}, ...cells(row))));
    fill(place, describe(page));
    previous.disabled = offset === 0;
    next.disabled = offset + pageRows >= page.matched;
    previous.hidden = next.hidden = previous.disabled && next.disabled;
  }

  function describe(page) {
    if (page.counting) return "Counting…";
    if (page.total === 0) return `No ${section.id} yet`;
    if (page.matched === 0) return `No match among ${count(page.total)}`;
    const age = page.age_seconds < notableAge ? "" : `, as of ${duration(Math.round(page.age_seconds))} ago`;
    return `${count(offset + 1)}–${count(offset + page.rows.length)} of ${count(page.matched)}${age}`;
  }

  function turnTo(row) {
    offset = Math.max(row, 0);
    return refresh();
  }

  previous.addEventListener("click", () => turnTo(offset - pageRows));
  next.addEventListener("click", () => turnTo(offset + pageRows));
  filter.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(turnTo, typingPause, 0);
  });
  return refresh;
}

function retentionLimits(retention) {
  if (!retention) return absent;
  const limits = [];
  if (retention.consumed) limits.push("unread");
  if (retention.ms >= 0) limits.push(duration(retention.ms / 1000));
  if (retention.bytes >= 0) limits.push(`${size(retention.bytes)} a partition`);
  return limits.join(", ") || "everything";
}

export function topicCells(topic) {
  const name = nameCell(topic.name);
  if (topic.delayed_records > 0) name.append(" ", element("small", {}, `+${count(topic.delayed_records)} delayed`));
  const limits = retentionLimits(topic.retention);
  return [
    name,
    element("td", { className: "soft optional", title: limits }, limits),
    cell("number soft optional", count(topic.partitions)),
    cell("number soft", count(topic.records)),
    cell("number", size(topic.bytes)),
  ];
}

export function groupCells(group) {
  return [nameCell(group.name), cell("soft", group.has_members ? "active" : "empty"), cell("number", count(group.lag))];
}
