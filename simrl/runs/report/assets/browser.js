// The episode browser: filters, a list, and the open episode. It only ever draws what the address says.

const PAGE_SIZE = 50;
// A policy can make up any number of tool names, and a mixture has thousands of scenarios. Search finds the rest.
const MOST_CHOICES = 1000;
const WHO = document.body.dataset.who;
const CHANGES = isProfile ? ["won under faults", "lost to faults"] : ["fixed by training", "broken by training"];

const packs = document.querySelectorAll('script[type="application/gzip"]');
const episodes = (await Promise.all(Array.from(packs, (pack) => unpack(pack.textContent)))).flatMap((pack) =>
  pack.episodes.map((episode) => ({ ...pack.origin, ...episode })),
);
const episodeById = new Map(episodes.map((episode) => [episode.id, episode]));
const taskOf = (episode) => JSON.stringify([episode.scenario, episode.task, episode.taskSeed]);
const episodesByTask = Map.groupBy(episodes, taskOf);

function change(episode) {
  const pair = [episodeById.get(episode.baseline)?.outcome, episode.outcome].join(" to ");
  return { "failure to success": [CHANGES[0]], "success to failure": [CHANGES[1]] }[pair] ?? [];
}

function tries(episode) {
  const isTry = (other) => other.arm === episode.arm && other.condition === episode.condition;
  const outcomes = new Set(episodesByTask.get(taskOf(episode)).filter(isTry).map((other) => other.outcome));
  return outcomes.has("failure") ? ["any fails", outcomes.has("success") ? "mixed" : "all fail"] : ["none fails"];
}

// For each filter, the values under which an episode is found.
const FACETS = {
  [WHO]: (episode) => [episode.arm],
  ...(!isProfile && {
    seed: (episode) => [episode.seed],
    phase: (episode) => [episode.phase],
    step: (episode) => [String(episode.step)],
  }),
  environment: (episode) => [episode.environment, "everywhere"],
  condition: (episode) => [episode.condition],
  scenario: (episode) => [episode.scenario],
  task: (episode) => [episode.task],
  outcome: (episode) => [episode.outcome, ...episode.flags],
  change,
  ...(isProfile && { tries: (episode) => (episode.tries ??= tries(episode)) }),
  fault: (episode) => (episode.faults.length ? ["(any fault)", ...episode.faults] : ["(no fault)"]),
  tool: (episode) => episode.turns.map((turn) => turn.tool),
};

function searchable(episode) {
  const turns = episode.turns.flatMap((turn) => [turn.tool, turn.arguments, turn.shown, turn.truth]);
  const words = [episode.prompt, episode.answer, ...episode.messages.map((message) => message.text)];
  const names = [episode.scenario, episode.task, episode.taskSeed, ...episode.faults];
  return [...names, ...words, ...episode.reasons, ...turns].join("\n").toLowerCase();
}

function matching(query) {
  const chosen = Object.keys(FACETS).filter((name) => query.has(name));
  const text = (query.get("text") ?? "").trim().toLowerCase();
  const found = episodes
    .filter((episode) => chosen.every((name) => FACETS[name](episode).includes(query.get(name))))
    .filter((episode) => !text || (episode.text ??= searchable(episode)).includes(text));
  // A run plays its test tasks again in its simulator. Unless asked for, those would count each task twice.
  const matches = query.has("environment") ? found : found.filter((episode) => !episode.repeat);
  return { matches, repeats: found.length - matches.length };
}

function addFilter(name) {
  const uses = new Map();
  for (const episode of episodes) {
    for (const value of new Set(FACETS[name](episode))) uses.set(value, (uses.get(value) ?? 0) + 1);
  }
  const common = [...uses.keys()].sort((a, b) => uses.get(b) - uses.get(a)).slice(0, MOST_CHOICES);
  const choices = common.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const options = choices.map((value) => element("option", { value }, value.slice(0, 80)));
  const unset = element("option", { value: "" }, name === "environment" ? "where scored" : "all");
  const label = element("label", {}, name, element("select", { name }, unset, ...options));
  label.dataset.narrows = [...uses.values()].some((count) => count < episodes.length);
  byId("filters").append(label);
}

function showFilters(query) {
  for (const control of byId("filters").querySelectorAll("[name]")) {
    const value = query.get(control.name) ?? "";
    if (control.value !== value) control.value = value;
    if (control.value !== value) control.append(element("option", { value, selected: "" }, value.slice(0, 80)));
    control.parentElement.classList.toggle("set", value !== "");
    control.parentElement.hidden = !value && control.parentElement.dataset.narrows === "false";
  }
  byId("clear").disabled = !byId("filters").querySelector(".set");
}

function listItem(episode, isOpen) {
  const attributes = { href: address.with({ open: episode.id, beside: "" }), tabindex: isOpen ? 0 : -1 };
  const link = element(
    "a",
    isOpen ? { ...attributes, "aria-current": "true" } : attributes,
    element("span", {}, episode.prompt.slice(0, 200)),
    outcome(episode),
    element("small", {}, environmentTag(episode), " ", whoAndWhen(episode)),
    element("small", { class: "faults" }, episode.faults.length > 0 && counted(episode.faults.length, "perturbation")),
  );
  return element("li", {}, link);
}

function showList(matches, position) {
  const [list, first] = [byId("list"), position - (position % PAGE_SIZE)];
  const [hadFocus, scrolled] = [list.contains(document.activeElement), list.scrollTop];
  list.replaceChildren(...matches.slice(first, first + PAGE_SIZE).map((own, n) => listItem(own, first + n === position)));
  const current = list.querySelector("[aria-current]");
  const [top, height] = current ? [current.offsetTop, current.offsetHeight] : [0, 0];
  list.scrollTop = Math.min(top, Math.max(scrolled, top + height - list.clientHeight));
  if (hadFocus) current?.focus({ preventScroll: true });
  const pages = Math.max(1, Math.ceil(matches.length / PAGE_SIZE));
  byId("page").textContent = `page ${number(first / PAGE_SIZE + 1)} of ${number(pages)}`;
  for (const [id, target] of [["previous", matches[first - PAGE_SIZE]], ["next", matches[first + PAGE_SIZE]]]) {
    byId(id).disabled = !target;
    byId(id).onclick = () => address.go(address.with({ from: target.id, open: "", beside: "" }), { replace: true });
  }
}

// Another episode of the same task: before or after training, under other faults, or by another arm.
function besideControls(episode, beside) {
  const others = episodesByTask.get(taskOf(episode)).filter((other) => other !== episode).slice(0, MOST_CHOICES);
  const partner = episodeById.get(episode.baseline) ?? others.find((other) => other.baseline === episode.id);
  const put = (id) => address.go(address.with({ open: episode.id, beside: id }));
  const wording = (other) => `${whoAndWhen(other)} · ${ENVIRONMENTS[other.environment]}: ${verdict(other)}`;
  const options = others.map((other) => element("option", { value: other.id }, wording(other)));
  const none = element("option", { value: "" }, `${counted(others.length, "other episode")} of this task`);
  const select = element("select", { id: "beside", "aria-label": "Show another episode beside it" }, none, ...options);
  select.value = beside?.id ?? "";
  select.addEventListener("input", () => put(select.value));
  const isPaired = Boolean(beside) && beside === partner;
  const text = isProfile ? "With and without faults" : "Before and after";
  const pair = partner && button(text, () => put(isPaired ? "" : partner.id), { id: "pair", "aria-pressed": isPaired });
  return [pair, others.length > 0 && select];
}

function showEpisode(episode, query) {
  const [pane, beside] = [byId("episode"), episodeById.get(query.get("beside"))];
  const focused = pane.contains(document.activeElement) && document.activeElement.id;
  const close = button("Back to the list", closeEpisode, { id: "close" });
  pane.classList.toggle("opened", query.has("open") && address.section === "episodes");
  if (!episode) {
    const why = query.has("open") ? "This file does not hold that episode." : "No episode matches these filters.";
    return pane.replaceChildren(close, element("p", {}, why));
  }
  const shown = !beside ? [episode] : episode.baseline === beside.id ? [beside, episode] : [episode, beside];
  const own = new URLSearchParams({ open: episode.id, ...(beside && { beside: beside.id }) });
  const link = element("a", { id: "link", href: hashOf("episodes", own) }, "Link to this episode");
  pane.replaceChildren(
    close,
    element("h3", {}, episode.prompt),
    element("p", {}, `${episode.scenario} · task ${episode.task} · task seed ${episode.taskSeed} · `, link),
    element("div", { class: "actions" }, ...besideControls(episode, beside)),
    element("div", { class: "sides" }, ...shown.map(episodeView)),
  );
  pane.scrollTop = 0;
  if (focused) byId(focused)?.focus();
}

function closeEpisode() {
  if (isNarrow()) address.go(address.with({ from: address.query.get("open"), open: "", beside: "" }), { replace: true });
  byId("list").querySelector("[aria-current]")?.focus();
}

let listed = { matches: [], position: 0 };

function render() {
  const query = address.query;
  const { matches, repeats } = matching(query);
  const position = Math.max(0, matches.indexOf(episodeById.get(query.get("open") ?? query.get("from"))));
  listed = { matches, position };
  const more = element("a", { href: address.with({ environment: "everywhere" }) }, `${number(repeats)} more`);
  const unlisted = repeats ? [" · ", more, " repeat these tasks in a simulator"] : [];
  byId("count").replaceChildren(counted(matches.length, "episode"), ...unlisted);
  showFilters(query);
  showList(matches, position);
  showEpisode(query.has("open") ? episodeById.get(query.get("open")) : matches[position], query);
}

function onFilter({ target }) {
  // A search is one step of the history, however many keys it took.
  const replace = target.name === "text" && address.query.has("text");
  address.go(address.with({ [target.name]: target.value, open: "", beside: "", from: "" }), { replace });
}

function onListKey(event) {
  const { matches, position } = listed;
  const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
  if (event.key === "Enter") {
    event.target.click();
    byId("episode").focus({ preventScroll: true });
  } else if (event.key in moves) {
    const { id } = matches[Math.max(0, Math.min(matches.length - 1, position + moves[event.key]))];
    const changes = isNarrow() ? { from: id, open: "" } : { from: "", open: id };
    address.go(address.with({ ...changes, beside: "" }), { replace: true });
  } else return;
  event.preventDefault();
}

function onPageKey(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("filters").elements.text.focus();
}

// A point of a curve leads to its episodes, or to those of the nearest step that the page holds.
function onPoint({ detail: { axis, position, labels } }) {
  const query = new URLSearchParams(labels.length === 1 ? { [WHO]: labels[0] } : {});
  if (axis === "step") {
    const steps = new Set(episodes.filter((own) => own.phase === "train" && labels.includes(own.arm)).map((own) => own.step));
    query.set("phase", "train");
    query.set("step", [...steps].sort((a, b) => Math.abs(a - position) - Math.abs(b - position))[0] ?? position);
  } else query.set("condition", `rate:${position}`);
  address.go(hashOf("episodes", query));
  goToSection();
}

if (episodes.length) {
  Object.keys(FACETS).forEach(addFilter);
  byId("filters").addEventListener("input", onFilter);
  byId("filters").addEventListener("submit", (event) => (event.preventDefault(), goToSection()));
  byId("clear").addEventListener("click", () => (address.go("#episodes"), goToSection()));
  byId("list").addEventListener("keydown", onListKey);
  byId("episode").addEventListener("keydown", (event) => event.key === "Escape" && closeEpisode());
  addEventListener("keydown", onPageKey);
  addEventListener("point", onPoint);
  addEventListener("address", render);
}
onAddress();
goToSection();
document.body.dataset.ready = "";
