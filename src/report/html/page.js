// Filters and pages the events of a report. Their text is only ever put into text nodes.

/**
 * @typedef {object} Finding
 * @property {string} policy
 * @property {string} anchor
 * @property {string} description
 * @property {string | null} cause
 * @property {string | null} remediation
 * @property {number | null} origin The index of the event that it goes back to.
 */

/**
 * @typedef {object} Row
 * @property {number} step
 * @property {string} time
 * @property {string} channel
 * @property {string} kind
 * @property {string} decision
 * @property {boolean} refused
 * @property {string} headline
 * @property {string} note What became of it, or the label that it brought.
 * @property {string} about
 * @property {[string, string][]} parts
 * @property {Finding[]} findings
 */

const PAGE_SIZE = 100;

const filters = byId("filters", HTMLFormElement);
const search = byId("search", HTMLInputElement);
const decision = byId("decision", HTMLSelectElement);
const channel = byId("channel", HTMLSelectElement);
const policy = byId("policy", HTMLSelectElement);
const previous = byId("previous", HTMLButtonElement);
const next = byId("next", HTMLButtonElement);

/** @type {Row[]} */
const rows = JSON.parse(byId("data", HTMLScriptElement).text);
const events = rows.map((row, index) => ({ row, index, text: "" }));
let matches = events;
let page = 0;

filters.addEventListener("input", filter);
filters.addEventListener("submit", (event) => event.preventDefault());
previous.addEventListener("click", () => turn(-1));
next.addEventListener("click", () => turn(1));
addEventListener("hashchange", reveal);
addEventListener("click", ({ target }) => {
  const link = target instanceof Element ? target.closest("a") : null;
  if (link?.matches("[data-search], [data-policy]")) {
    filters.reset();
    search.value = link.dataset.search ?? "";
    policy.value = link.dataset.policy ?? "";
    filter();
  } else if (link?.getAttribute("href") === location.hash) {
    reveal();
  }
});
filter();
reveal();

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  matches = events.filter((event) => {
    const { row } = event;
    return (
      (!decision.value || row.decision === decision.value || (decision.value === "refused" && row.refused)) &&
      (!channel.value || row.channel === channel.value) &&
      (!policy.value || row.findings.some((finding) => finding.policy === policy.value)) &&
      words.every((word) => (event.text ||= searchable(row)).includes(word))
    );
  });
  page = 0;
  render();
}

/** @param {Row} row */
function searchable(row) {
  const findings = row.findings.flatMap((finding) => [finding.policy, finding.description, finding.cause]);
  return [row.headline, row.note, row.about, ...row.parts.map(([, text]) => text), ...findings].join("\n").toLowerCase();
}

/** @param {number} pages */
function turn(pages) {
  page += pages;
  render();
  byId("events", HTMLElement).scrollIntoView();
}

/** Opens the event that the address names, whatever page or filter hides it. */
function reveal() {
  const wanted = events[Number(/^#event-(\d+)$/.exec(location.hash)?.[1])];
  if (!wanted) return;
  if (!matches.includes(wanted)) {
    filters.reset();
    matches = events;
  }
  page = Math.floor(matches.indexOf(wanted) / PAGE_SIZE);
  render();
  const details = byId(`event-${wanted.index}`, HTMLDetailsElement);
  details.open = true;
  details.querySelector("summary")?.focus({ preventScroll: true });
  details.scrollIntoView({ block: "center" });
}

function render() {
  const first = page * PAGE_SIZE;
  const shown = matches.slice(first, first + PAGE_SIZE);
  const [from, to, all] = [first + 1, first + shown.length, matches.length].map((count) => count.toLocaleString("en"));
  byId("list", HTMLElement).replaceChildren(...shown.map(({ row, index }) => item(row, index)));
  byId("range", HTMLElement).textContent = shown.length ? `${from}–${to} of ${all}` : "No event matches.";
  previous.disabled = page === 0;
  next.disabled = first + PAGE_SIZE >= matches.length;
  previous.hidden = next.hidden = matches.length <= PAGE_SIZE;
}

/**
 * @param {Row} row
 * @param {number} index
 */
function item(row, index) {
  const summary = make(
    "summary",
    row.kind === "output" && row.decision === "allow" ? "muted" : "",
    make("span", "step", String(row.step)),
    make("span", "time", row.time),
    make("span", "channel", row.channel),
    make("span", `badge ${row.decision}`, row.decision),
    make("span", "kind", row.kind),
    make("code", "headline", row.headline),
    make("span", row.note.startsWith("↑") ? "aside note" : "aside muted", row.note),
  );
  const parts = row.parts.flatMap(([name, text]) => term(name, make("pre", "", text)));
  const body = make("dl", "why", ...term("event", row.about), ...row.findings.flatMap(explain), ...parts);
  return Object.assign(make("details", "event", summary, body), { id: `event-${index}` });
}

/** @param {Finding} finding */
function explain({ policy, anchor, description, cause, remediation, origin }) {
  return [
    ...term("policy", link(anchor, "policy", policy), " ", ...prose(description)),
    ...(cause ? term("cause", ...prose(cause)) : []),
    ...(origin === null ? [] : term("goes back to", link(`event-${origin}`, "", `step ${rows[origin]?.step}`))),
    ...(remediation ? term("way forward", ...prose(remediation)) : []),
  ];
}

/** @param {string} sentence */
function prose(sentence) {
  return sentence.split("`").map((piece, index) => (index % 2 ? make("code", "quoted", piece) : piece));
}

/**
 * @param {string} name
 * @param {...(Node | string)} value
 */
function term(name, ...value) {
  return [make("dt", "", name), make("dd", "", ...value)];
}

/**
 * @param {string} anchor
 * @param {string} className
 * @param {string} text
 */
function link(anchor, className, text) {
  return Object.assign(make("a", className, text), { href: `#${anchor}` });
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
function byId(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no #${id}`);
}
