// The host's state. It is asked for only while the page can be seen.

const SECONDS_BETWEEN_LOOKS = { busy: 2, quiet: 5 };
const SHOWN_AT_FIRST = 5;
const STATES = {
  loaded: ["Ready", "good"],
  answering: ["Answering", "good"],
  unloaded: ["Not loaded", "soft"],
  loading: ["Loading", "warn"],
  unloading: ["Unloading", "warn"],
  changing: ["Being updated", "warn"],
  stopped: ["Stopped", "soft"],
  down: ["Not working", "bad"],
  unknown: ["Unknown", "soft"],
  answered: ["Answered", "good"],
  away: ["Away", "warn"],
  unasked: ["Not asked yet", "soft"],
};
const SPEEDS = { now: "Speed now", last: "Last answer", measured: "Tested speed" };
const WHY_SLOW = {
  queued: (request) => `it waited ${duration(request.queued)} for its turn`,
  loading: (request) => `the model took ${duration(request.loading)} to get ready`,
  "cache miss": (request) => `it had ${counted(request.prompt_tokens - request.cached_tokens, "new token")} to read`,
  "long context": (request) => `it was written after ${counted(request.prompt_tokens, "token")}, which slows a model`,
  "busy machine": () => "the machine was busy with other work",
};
const OUTCOMES = { "hung up": "Stopped by the sender", cut: "Cut off" };

let state = null;
let trouble = ""; // why the state could not be had
let nextLook = 0;
let looks = 0;
const underWay = new Map(); // "loading" or "unloading", by model
const refusals = new Map(); // by model

const isOnItsWay = (model) => ["loading", "unloading"].includes(model.state);

async function look() {
  clearTimeout(nextLook);
  if (document.hidden) return;
  const mine = ++looks;
  const found = await ask("page/state", { signal: AbortSignal.timeout(30_000) })
    .then((response) => response.json())
    .catch((error) => error);
  if (mine !== looks) return;
  trouble = found instanceof Error ? reasonOf(found) : "";
  if (!trouble) state = found;
  const isBusy = underWay.size || state?.running || state?.waiting || state?.models.some(isOnItsWay);
  nextLook = setTimeout(look, 1000 * SECONDS_BETWEEN_LOOKS[isBusy ? "busy" : "quiet"]);
  draw();
}

async function act(verb, name) {
  underWay.set(name, `${verb}ing`);
  refusals.delete(name);
  draw();
  const { state: before } = state.models.find((model) => model.name === name);
  await ask(`page/${verb}/${encodeURIComponent(name)}`, { method: "POST" }).catch((error) =>
    refusals.set(name, { reason: reasonOf(error), before }),
  );
  await look();
  underWay.delete(name);
  draw();
}

function draw() {
  const alerts = trouble ? [{ headline: trouble, detail: state ? "What follows may be out of date." : "" }] : state.alerts;
  show(byId("alerts"), alerts.map(alertOf));
  show(byId("health"), badge(...healthOf(alerts)));
  if (!state) return;
  show(byId("viewer"), viewerOf(state));
  show(byId("memory"), memoryOf(state));
  show(byId("models"), state.models.map(modelOf));
  show(byId("queue"), queueOf(state));
  show(byId("requests"), listOf(state.requests.map(requestOf), "Earlier requests") ?? nothingYet(state));
  show(byId("usage"), state.days.some((day) => day.requests) ? usageOf(state) : nothingYet(state));
  show(byId("runs"), listOf(state.runs.map(runOf), "Earlier ones") ?? soft("Nothing has happened yet."));
  offerModels(state.models);
  byId("chat").style.setProperty("--above", `${document.querySelector("main").offsetTop}px`);
}

const soft = (...children) => make("p.soft", {}, ...children);
const badge = (words, tone) => make(`span.badge.${tone}`, {}, words);
const short = (count) => count.toLocaleString("en", { notation: count < 1e6 ? "standard" : "compact" });
const size = (bytes) => (bytes < 2 ** 30 ? `${number(bytes / 2 ** 20)}\u00a0MiB` : `${number(bytes / 2 ** 30, 1)}\u00a0GiB`);
const sentence = (text) => withCode(text[0].toUpperCase() + text.slice(1));
const share = (part, whole) => `${Math.min(100, (100 * part) / whole).toFixed(1)}%`;
const sum = (items, field) => items.reduce((total, item) => total + (item[field] ?? 0), 0);
const CLOCK = new Intl.DateTimeFormat([], { hour: "numeric", minute: "2-digit" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
const dayOf = (text) => DAY.format(new Date(`${text}T12:00`));

function moment(at) {
  const date = new Date(1000 * at);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${DAY.format(date)}, ${CLOCK.format(date)}`;
}

function listOf(items, moreOfThem) {
  if (!items.length) return null;
  const rest = items.slice(SHOWN_AT_FIRST);
  return [
    make("ul.rows", {}, items.slice(0, SHOWN_AT_FIRST)),
    rest.length && make("details", {}, make("summary", {}, moreOfThem), make("ul.rows", {}, rest)),
  ];
}

function nothingYet({ key, is_an_owner }) {
  if (is_an_owner) return soft("There are no requests yet.");
  return soft(key ? "Your key has sent no requests yet." : "With no key, this is shown only on the host itself.");
}

function healthOf(alerts) {
  if (trouble) return ["Not connected", "bad"];
  const isWell = !alerts.length && state.models.every((model) => model.state !== "down");
  return isWell ? ["All is well", "good"] : ["Needs attention", "bad"];
}

function viewerOf({ key, is_an_owner }) {
  if (!key) return is_an_owner ? "You are on the host itself" : "You are a guest";
  return ["Signed in as ", make("b", {}, key), is_an_owner && ", an owner"];
}

function alertOf({ headline, detail, at }) {
  const title = make("b.bad", {}, sentence(headline));
  return make(
    "div.alert",
    { role: "alert" },
    make("p.title", {}, title, at && make("span.soft", {}, moment(at))),
    detail && make("p.small", {}, withCode(detail)),
  );
}

function memoryOf({ models, memory }) {
  if (!memory) return [];
  const [ram, vram] = [sum(models, "ram"), sum(models, "vram")];
  return [
    soft(`They use ${size(ram)} of ${size(memory)} of memory${vram ? `, and ${size(vram)} on graphics cards` : ""}.`),
    make("div.bar", {}, make("div", { style: `width: ${share(ram, memory)}` })),
  ];
}

function modelOf(model) {
  if (refusals.get(model.name)?.before !== model.state) refusals.delete(model.name);
  const [words, tone] = STATES[underWay.get(model.name) ?? (model.running ? "answering" : model.state)];
  const fault = refusals.get(model.name)?.reason ?? model.fault;
  const title = make("div.title", {}, make("h3", {}, model.name), badge(words, tone));
  const memory = joined(model.ram && size(model.ram), model.vram && `${size(model.vram)} GPU`);
  const facts = [
    ["Context", model.context && counted(model.context, "token")],
    ["Memory", memory],
    [SPEEDS[model.speed_is] ?? "Speed", model.speed && speedOf(model.speed)],
  ];
  return make(
    "li",
    {},
    make("div.line.centred", {}, make("div", {}, title, make("p.small", {}, model.title)), buttonFor(model)),
    facts.some(([, value]) => value) &&
      make("dl.facts", {}, facts.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value || "–")))),
    model.remarks.map((remark) => remark && soft(remark)),
    model.other_names.length && soft(`Also called ${model.other_names.join(", ")}`),
    model.build && soft(joined(model.last_use && `Last used ${moment(model.last_use)}`, model.build)),
    fault && make("p.small.bad", { role: "alert" }, withCode(fault)),
  );
}

function buttonFor({ name, action }) {
  const verb = underWay.get(name)?.replace(/ing$/, "") ?? action;
  const label = { load: "Load", unload: "Unload" }[verb];
  // Not `disabled`, which would take the focus from whoever pressed it.
  const attributes = { "aria-label": `${label} ${name}`, "aria-disabled": underWay.has(name) };
  return verb && make("button", { ...attributes, "data-verb": verb, "data-name": name }, label);
}

function queueOf({ running, waiting, queue }) {
  if (!running && !waiting) return soft("Nobody is waiting.");
  const rowOf = ({ who, model, seconds }) =>
    make("li.line.small", {}, make("span", {}, make("b", {}, who), ` waits for ${model}`), make("time", {}, duration(seconds)));
  return [
    make("p.small.lead", {}, `${counted(running, "request")} being answered, and ${number(waiting)} waiting.`),
    ...(listOf(queue.map(rowOf), "Later ones") ?? []),
  ];
}

function requestOf(request) {
  const why = request.slow.map((reason) => WHY_SLOW[reason]?.(request) ?? reason);
  const written = request.answer_tokens ? `, ${number(request.answer_tokens)}\u00a0out` : "";
  const facts = joined(
    request.seconds >= 0.01 && duration(request.seconds),
    request.prompt_tokens && `${counted(request.prompt_tokens, "token")} in${written}`,
    request.speed && speedOf(request.speed),
  );
  const who = make("span", {}, make("b", {}, request.key), request.model && ` asked ${request.model}`);
  const outcome = OUTCOMES[request.outcome] ?? `Failed: ${request.outcome.replaceAll("_", " ")}`;
  return make(
    "li",
    {},
    make("p.line.small", {}, who, make("time.soft", {}, moment(request.at))),
    facts && soft(facts),
    why.length && make("p.small.warn", {}, `Slow because ${why.join(", and ")}.`),
    request.outcome !== "answered" && make(request.outcome === "hung up" ? "p.soft" : "p.small.bad", {}, `${outcome}.`),
  );
}

function usageOf({ days, by_key, by_model, is_an_owner }) {
  const most = Math.max(...days.map((day) => day.requests));
  const barOf = ({ day, requests }) =>
    make(requests ? "div" : "div.none", {
      style: `height: ${share(requests, most)}`,
      title: `${dayOf(day)}: ${counted(requests, "request")}`,
    });
  const today = `${is_an_owner ? "" : "Your key sent "}${counted(days.at(-1).requests, "request")} today`;
  return [
    make("p.small", {}, `${today}, and ${number(sum(days, "requests"))} in ${days.length} days.`),
    make("div.days", { role: "img", "aria-label": "Requests on each day" }, days.map(barOf)),
    make("p.line.soft", {}, make("span", {}, dayOf(days[0].day)), make("span", {}, "Today")),
    is_an_owner && tableOf("Who", by_key),
    tableOf("Model", by_model),
  ];
}

function tableOf(subject, totals) {
  const rowOf = ([name, total]) =>
    make(
      "tr",
      {},
      make("th", { scope: "row" }, name || "(refused)"),
      [total.requests, total.prompt_tokens, total.answer_tokens].map((count) => make("td", {}, short(count))),
    );
  const heads = [subject, "Requests", "Tokens in", "Tokens out"].map((words) => make("th", { scope: "col" }, words));
  const rows = Object.entries(totals).sort(([, one], [, other]) => other.requests - one.requests);
  return make("table", {}, make("thead", {}, make("tr", {}, heads)), make("tbody", {}, rows.map(rowOf)));
}

function runOf({ at, headline, detail, tone }) {
  const title = make(`span.${tone}`, {}, sentence(headline));
  return make("li", {}, make("p.line.small", {}, title, make("time.soft", {}, moment(at))), detail && soft(sentence(detail)));
}

function addressOf([apps, address]) {
  const text = make("code", {}, address);
  const button = make("button", { "aria-label": `Copy ${address}` }, "Copy");
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(text);
    // `navigator.clipboard` is missing over plain HTTP.
    if (document.execCommand("copy")) button.textContent = "Copied";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  return make("li.line.centred", {}, make("div", {}, soft(apps), text), button);
}

const ADDRESSES = [
  ["Base URL for OpenAI's clients", `${BASE}v1`],
  ["For Ollama's and Anthropic's", BASE.slice(0, -1)],
];
byId("addresses").append(...ADDRESSES.map(addressOf));
byId("models").addEventListener("click", ({ target }) => {
  const { verb, name } = target.dataset;
  if (verb && !underWay.has(name)) act(verb, name);
});
document.addEventListener("visibilitychange", look);
look();
