// One episode, as the page shows it.

const ENVIRONMENTS = { real: "real", grounded: "simulated", llm: "world model", "stand-in": "stand-in" };
const SPEAKERS = { system: "system prompt", user: "user", assistant: "agent", answer: "final answer" };

function whoAndWhen(episode) {
  if (isProfile) return `${episode.arm} · ${episode.condition} · try ${episode.try}`;
  const moment = episode.phase === "train" ? `step ${episode.step}` : `${episode.phase} training`;
  return `${episode.arm} · seed ${episode.seed} · ${moment} · ${episode.condition}`;
}

function verdict(episode) {
  return [episode.outcome, ...episode.flags].join(", ");
}

function outcome(episode) {
  return element("span", { "data-outcome": episode.outcome }, verdict(episode));
}

function environmentTag({ environment }) {
  return element("span", { class: "tag", "data-tag": environment }, ENVIRONMENTS[environment] ?? environment);
}

function reply(kind, label, text) {
  return element("div", { class: kind }, label && element("small", {}, label), element("pre", {}, text));
}

function replies(turn) {
  if (turn.truth === null) return [reply("shown", "", turn.shown)];
  return [reply("shown", "shown to the agent", turn.shown), reply("truth", "true reply", turn.truth)];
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

function speech({ role, text }) {
  return reply(`speech ${role}`, SPEAKERS[role], text);
}

function eventViews(episode) {
  const views = episode.turns.map(turnView);
  const said = episode.messages.filter((message) => message.role !== "system");
  for (const message of said.toReversed()) views.splice(message.after, 0, speech(message));
  // In a conversation, the prompt is the user's first message.
  const opening = said.length ? [speech({ role: "user", text: episode.prompt })] : [];
  const system = episode.messages.filter((message) => message.role === "system").map(speech);
  return [...system, ...opening, ...views, episode.answer && speech({ role: "answer", text: episode.answer })];
}

function reasonView(episode, reason) {
  const label = episode.outcome === "environment failed" ? "not scored" : "failed check";
  const text = reason.replace(/^(.*?expected .*?); (found )/s, "$1\n$2");
  return element("div", { class: "reason" }, element("small", {}, label), element("pre", {}, text));
}

function episodeView(episode) {
  const metrics = Object.entries(episode.metrics).map((metric) => ` · ${metric.join(" ")}`);
  return element(
    "article",
    {},
    element("h4", {}, environmentTag(episode), " ", whoAndWhen(episode)),
    element("p", {}, outcome(episode), ...metrics),
    ...episode.reasons.map((reason) => reasonView(episode, reason)),
    ...eventViews(episode),
  );
}
