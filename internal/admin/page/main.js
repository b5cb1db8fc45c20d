// Shows the view that the address names under the broker's verdict, or asks for the token. The page changes nothing.

import { describeFailure, fetchJSON, hasToken, keepToken, setToken, tokenWasAccepted } from "./api.js";
import { groupView } from "./group.js";
import { overview } from "./overview.js";
import { repeat } from "./refresh.js";
import { fill, moment, shownName, visible } from "./text.js";
import { topicView } from "./topic.js";

const find = (selector) => document.querySelector(selector);

// A view has a root element and refreshers, and may have a name, showStatus and showFailure.
let view;
let viewPolling, statusPolling; // AbortControllers
let home; // the overview, which keeps its filters and pages while another view shows
let verdict, lastHeard;

// The title starts with what needs attention, as a tab shows only its first words.
function showTitle() {
  const name = view?.name === undefined ? [] : [shownName(view.name)];
  const parts = verdict.level === "ok" ? [...name, verdict.summary] : [(verdict.level ? "⚠ " : "") + verdict.summary, ...name];
  document.title = [...parts, "Ebb"].join(" · ");
}

function showVerdict({ level = "", summary, detail = "No job has a backlog." }) {
  verdict = { level, summary: visible(summary) };
  find("#verdict").className = level;
  fill(find("#summary"), verdict.summary);
  fill(find("#detail"), visible(detail));
  showTitle();
}

function closeView() {
  viewPolling?.abort();
  view = undefined;
  find("main").replaceChildren();
}

function openView() {
  closeView();
  const address = new URLSearchParams(location.hash.slice(1));
  if (address.has("topic")) view = topicView(address.get("topic"));
  else if (address.has("group")) view = groupView(address.get("group"));
  else view = home ??= overview();
  find("main").append(view.root);
  viewPolling = new AbortController();
  for (const refresh of view.refreshers) repeat(refresh, viewPolling.signal);
  showTitle();
}

// askForToken also drops all that the page has shown of the cluster.
function askForToken() {
  const changed = lastHeard || tokenWasAccepted();
  const wrong = hasToken();
  statusPolling.abort();
  closeView();
  home = lastHeard = undefined;
  setToken("");
  fill(find("#self"));
  if (changed) showVerdict({ level: "warning", summary: "The admin token has changed", detail: "The broker is running, but no longer lets this tab in. Enter its new token." });
  else if (wrong) showVerdict({ level: "trouble", summary: "That token is wrong", detail: "The broker has another admin token. Check that you copied all of it." });
  else showVerdict({ summary: "Sign in", detail: "This broker needs its admin token." });
  find("#sign-in").hidden = false;
  find("#token").ariaInvalid = String(wrong && !changed);
  find("#token").select();
  find("#token").focus();
}

async function refreshStatus(signal) {
  const { status, error } = await fetchJSON("v1/status").then((status) => ({ status }), (error) => ({ error }));
  if (signal.aborted) return;
  if (error?.status === 401) return askForToken();
  if (error) {
    const detail = `Trying again.${lastHeard ? ` The figures below are from ${moment(lastHeard)}.` : ""}`;
    showVerdict({ level: "trouble", summary: describeFailure(error), detail });
    view?.showFailure?.(describeFailure(error));
    return;
  }
  lastHeard = Date.now();
  keepToken();
  find("#sign-in").hidden = true;
  find("#token").value = "";
  showVerdict(status.verdict);
  fill(find("#self"), `broker ${status.broker}`);
  if (!view) openView();
  view.showStatus?.(status);
}

// The status is polled in a background tab too, so that its title is true.
function pollStatus() {
  statusPolling?.abort();
  const { signal } = (statusPolling = new AbortController());
  repeat(() => refreshStatus(signal), signal, { whileHidden: true });
}

find("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(find("#token").value.trim());
  pollStatus();
});

addEventListener("hashchange", () => {
  if (!view) return;
  openView();
  scrollTo(0, 0);
  pollStatus();
});

// A tab that the browser freezes learns nothing, so its title must claim nothing.
document.addEventListener("freeze", () => (document.title = "Ebb"));

pollStatus();
