// The page of a group: its members, its lag in each partition, and its events.

import { fetchJSON, orMissing } from "./api.js";
import { events } from "./events.js";
import { Pager } from "./pager.js";
import { refresher } from "./refresh.js";
import { absent, cell, count, element, exact, fill, fillFacts, fillTable, fromTemplate, isolated, link, shownName, visible } from "./text.js";

const pageRows = 20;

function memberCells(m) {
  const instance = m.instance_id ? [element("p", { className: "soft" }, "instance ", isolated(m.instance_id))] : [];
  return [
    cell("", isolated(m.id), ...instance), cell("soft", isolated(m.client_id)), cell("soft", visible(m.host)),
    cell("number soft", count(m.partitions)), cell("number", count(m.lag)),
  ];
}

function partitionCells(p) {
  return [
    cell("", link("topic", p.topic)), cell("number", String(p.partition)), cell("offset soft", p.committed < 0 ? "none" : exact(p.committed)),
    cell("offset soft", exact(p.end)), cell("number", count(p.lag)), cell("prose soft", p.member ? isolated(p.member) : absent),
  ];
}

function facts(group) {
  const atLeast = group.partial ? "at least " : "";
  const use = group.protocol_type && group.protocol_type !== "consumer" ? `, for ${visible(group.protocol_type)}` : "";
  return [
    ["Lag", atLeast + count(group.lag)], ["State", group.state], ["Members", count(group.total_members)],
    ["Partitions", atLeast + count(group.total_partitions)], ["Protocol", group.type + use],
  ];
}

export function groupView(name) {
  const root = fromTemplate("group-view");
  const [subject, members, offsets] = root.children;
  const missing = root.querySelector(".missing");
  const recent = events("group", name);
  root.append(recent.root);
  fill(root.querySelector(".name bdi"), shownName(name));

  const memberPager = new Pager(members, pageRows, () => refresh());
  const partitionPager = new Pager(offsets, pageRows, () => refresh());
  const load = () => orMissing(fetchJSON("v1/status/group", { name, limit: pageRows, member_offset: memberPager.offset, partition_offset: partitionPager.offset }));
  const refresh = refresher([subject, members, offsets], load, (group) => {
    members.hidden = offsets.hidden = !group;
    missing.hidden = group !== null && !group.partial;
    fill(missing, group ? "This group reads too many partitions to list, so some of its topics are left out." : "There is no such group. It may have been deleted, or have expired.");
    fillFacts(subject, group ? facts(group) : []);
    if (!group || memberPager.turnBack(group.total_members) || partitionPager.turnBack(group.total_partitions)) return;
    fillTable(members, group.members.map(memberCells));
    memberPager.show(group.total_members, group.total_members > 0 ? memberPager.range(group.total_members) : "No consumer is connected");
    fillTable(offsets, group.partitions.map(partitionCells));
    partitionPager.show(group.total_partitions, group.total_partitions > 0 ? partitionPager.range(group.total_partitions) : "No offsets or subscriptions");
  });
  return { root, name, refreshers: [refresh, recent.refresh] };
}
