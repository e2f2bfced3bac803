// The episode browser. Whatever a user or a model wrote enters the page as a text node, through `element`.

const PAGE_SIZE = 50;
const ANY_FAULT = "(any fault)";
const NO_FAULT = "(no fault)";

// For each filter, the values under which an episode is found.
const FACETS = {
  arm: (episode) => [episode.arm],
  seed: (episode) => [episode.seed],
  phase: (episode) => [episode.phase],
  environment: (episode) => [episode.environment],
  condition: (episode) => [episode.condition],
  scenario: (episode) => [episode.scenario],
  task: (episode) => [episode.task],
  outcome: (episode) => [episode.outcome, ...episode.flags],
  fault: (episode) => (episode.faults.length ? [ANY_FAULT, ...episode.faults] : [NO_FAULT]),
  tool: (episode) => episode.turns.map((turn) => turn.tool),
};
// A policy can make up any number of tool names; the text filter finds the rare ones.
const MOST_CHOICES = 200;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

async function unpack(script) {
  const binary = atob(script.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
  const { place, episodes } = await new Response(stream).json();
  return episodes.map((episode) => Object.assign(episode, place));
}

function searchable(episode) {
  const turns = episode.turns.flatMap((turn) => [turn.tool, turn.arguments, turn.shown, turn.truth]);
  const words = [episode.prompt, episode.answer, ...episode.messages.map((message) => message.text)];
  return [episode.taskSeed, ...words, ...episode.reasons, ...turns].join("\n").toLowerCase();
}

function addFilter(name, episodes) {
  const uses = new Map();
  for (const value of episodes.flatMap(FACETS[name])) uses.set(value, (uses.get(value) ?? 0) + 1);
  const common = [...uses.keys()].sort((a, b) => uses.get(b) - uses.get(a)).slice(0, MOST_CHOICES);
  const choices = common.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const options = ["all", ...choices].map((choice) => element("option", {}, choice.slice(0, 80)));
  const select = element("select", { name }, ...options);
  select.selectedIndex = choices.indexOf(new URLSearchParams(location.search).get(name)) + 1;
  byId("filters").append(element("label", {}, name, select));
  return (episode) => select.selectedIndex === 0 || FACETS[name](episode).includes(choices[select.selectedIndex - 1]);
}

function moment(episode) {
  return episode.phase === "train" ? `step ${episode.step}` : `${episode.phase} training`;
}

function outcome(episode) {
  return element("span", { "data-outcome": episode.outcome }, [episode.outcome, ...episode.flags].join(", "));
}

function listItem(episode) {
  const faults = episode.turns.filter((turn) => turn.faults.length).length;
  const button = element(
    "button",
    { type: "button" },
    element("span", {}, episode.prompt.slice(0, 200)),
    outcome(episode),
    element("small", {}, `${episode.arm} · seed ${episode.seed} · ${moment(episode)} · ${episode.condition}`),
    faults ? element("small", { class: "faults" }, counted(faults, "fault")) : element("small", {}),
  );
  button.addEventListener("click", () => {
    byId("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    showEpisode(episode);
  });
  return element("li", {}, button);
}

function reply(kind, label, text) {
  return element("div", { class: kind }, label && element("small", {}, label), element("pre", {}, text));
}

function replies(turn) {
  if (turn.truth === null && !turn.faults.length) return [reply("shown", "", turn.shown)];
  const absent = turn.executed ? "No different reply was recorded." : "None: the call did not take effect.";
  const truth =
    turn.truth === null
      ? element("div", { class: "truth" }, element("small", {}, "true reply", element("br", {}), absent))
      : reply("truth", "true reply", turn.truth);
  return [reply("shown", "shown to the policy", turn.shown), truth];
}

function turnView(turn, index) {
  const faulted = turn.faults.length > 0;
  const header = element(
    "header",
    {},
    element("small", {}, `${index + 1}`),
    element("code", {}, element("b", {}, turn.tool), " ", element("span", {}, turn.arguments)),
    ...turn.faults.map((fault) => element("span", { class: "tag fault" }, fault)),
    turn.waited > 0 && element("span", { class: "tag wait" }, `waited ${number(turn.waited)} s`),
    turn.waited > 0 && element("small", {}, `${number(turn.time)} s into the episode`),
    turn.error && element("span", { class: "tag error" }, "error"),
    faulted && element("span", { class: "tag" }, turn.executed ? "executed" : "not executed"),
  );
  const body = element("div", { class: "replies" }, ...replies(turn));
  return element("div", { class: faulted ? "turn faulted" : "turn" }, header, body);
}

function words(role, text) {
  return element("div", { class: "turn" }, element("div", { class: "replies" }, reply(role, role, text)));
}

function eventViews(episode) {
  const views = episode.turns.map(turnView);
  for (const { role, text, after } of [...episode.messages].reverse()) views.splice(after, 0, words(role, text));
  return views;
}

function showEpisode(episode) {
  const facts = [
    ...Object.entries(episode.metrics).map((metric) => metric.join(" ")),
    `${episode.arm}, seed ${episode.seed}, ${moment(episode)}`,
    `${episode.environment}, ${episode.condition}`,
    `${episode.scenario}, task ${episode.task}, task seed ${episode.taskSeed}`,
  ];
  byId("episode").replaceChildren(
    element("h3", {}, episode.prompt),
    element("p", {}, outcome(episode), ...facts.map((fact) => ` · ${fact}`)),
    ...episode.reasons.map((reason) => element("p", { class: "reason" }, reason)),
    ...eventViews(episode),
    episode.answer ? words("answer", episode.answer) : "",
  );
  byId("episode").scrollTop = 0;
}

function showPage(matches, page) {
  const pages = Math.max(1, Math.ceil(matches.length / PAGE_SIZE));
  byId("list").replaceChildren(...matches.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(listItem));
  byId("list").scrollTop = 0;
  byId("page").textContent = `page ${number(page + 1)} of ${number(pages)}`;
  for (const [id, target] of [["previous", page - 1], ["next", page + 1]]) {
    byId(id).disabled = target < 0 || target >= pages;
    byId(id).onclick = () => showPage(matches, target);
  }
  byId("episode").replaceChildren(element("p", {}, "No episode matches these filters."));
  byId("list").querySelector("button")?.click();
}

function moveWithArrows(event) {
  const item = event.target.closest("li");
  const neighbour = { ArrowUp: item?.previousElementSibling, ArrowDown: item?.nextElementSibling }[event.key];
  if (!neighbour) return;
  event.preventDefault();
  neighbour.firstChild.focus();
  neighbour.firstChild.click();
}

const packs = document.querySelectorAll('script[type="application/gzip"]');
const episodes = (await Promise.all(Array.from(packs, unpack))).flat();
const filters = Object.keys(FACETS).map((name) => addFilter(name, episodes));
const form = byId("filters");

function applyFilters() {
  const text = form.elements.text.value.trim().toLowerCase();
  const matches = episodes
    .filter((episode) => filters.every((passes) => passes(episode)))
    .filter((episode) => !text || (episode.text ??= searchable(episode)).includes(text));
  byId("count").textContent = `${number(matches.length)} of ${counted(episodes.length, "episode")}`;
  showPage(matches, 0);
}

form.addEventListener("input", applyFilters);
form.addEventListener("submit", (event) => event.preventDefault());
byId("list").addEventListener("keydown", moveWithArrows);
applyFilters();
