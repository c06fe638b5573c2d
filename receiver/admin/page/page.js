import { charts } from "./charts.js";
import { clock, count, duration, element, rate, size } from "./text.js";

const POLL_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 5000;
const STATES = { failing: "error", late: "warning", leaving: "warning", "jobs only": "ok", ok: "ok" };
const NUMBER = "number";

const byId = (id) => document.getElementById(id);
const quiet = (text) => element("span", "quiet", text);
const code = (text) => element("code", "", text);
const lines = (...parts) => element("div", "lines", ...parts);
const badge = (text, level) => element("span", `badge ${level}`, text);
let last = null;

// A part in which text is selected stays as it is, so that an error can be copied.
function fill(id, ...children) {
  const selection = getSelection();
  if (selection.isCollapsed || !selection.containsNode(byId(id), true)) byId(id).replaceChildren(...children);
}

// A column is [heading, what a row shows in it, class].
function table(rows, whenEmpty, columns) {
  if (!rows.length) return element("p", "empty", whenEmpty);
  const cell = (row, [heading, show, className]) => {
    const node = element("td", className, show(row));
    node.dataset.heading = heading;
    return node;
  };
  const head = element("tr", "", ...columns.map(([heading, , className]) => element("th", className, heading)));
  const body = rows.map((row) => element("tr", "", ...columns.map((column) => cell(row, column))));
  return element("table", "", element("thead", "", head), element("tbody", "", ...body));
}

const part = (shown, all, which) => (shown < all ? [element("p", "empty", `The ${shown} ${which} of ${count(all)}.`)] : []);

function problems({ problems, now }) {
  if (!problems.length) return [element("div", "notice ok", element("strong", "", "All is well"))];
  return problems.map(({ level, title, cause, advice, since }) =>
    element(
      "div",
      `notice ${level}`,
      element("p", "", element("strong", "", title), since && ` for ${duration(now - since)}`),
      cause && code(cause),
      advice && element("p", "", advice),
    ),
  );
}

function ackTime({ buckets, count }) {
  const [bound] = Object.entries(buckets)
    .map(([bound, acks]) => [Number(bound.replace("Inf", "Infinity")), acks])
    .sort((a, b) => a[0] - b[0])
    .find(([, acks]) => acks >= 0.99 * count);
  if (!count) return "–";
  if (bound === Infinity) return "> 10 s";
  return bound < 1 ? `≤ ${bound * 1000} ms` : `≤ ${bound} s`;
}

function figures({ metrics: m, history }) {
  const figure = (name, value, ...notes) =>
    element("div", "", element("dt", "", name), element("dd", "", element("b", "", value), ...notes));
  const meter = Object.assign(element("meter"), { low: 0.8, high: 0.99, optimum: 0 });
  meter.value = m.journal_bytes / m.journal_max_bytes;
  const waited = Math.max(m.paused_seconds_total, m.journal_full_seconds_total);
  const memory = m.process.process_resident_memory_bytes;
  return [
    figure(
      "Received",
      `${rate(history.at(-1)?.[1] ?? 0)}/s`,
      `${count(m.received_records_total)} records, ${count(m.job_received_rows_total)} rows of jobs`,
    ),
    figure("Journal", size(m.journal_bytes), meter, `of ${size(m.journal_max_bytes)}`),
    figure("Acks, 99% since the start", ackTime(m.ack_seconds), `resends dropped: ${count(m.repeated_chunks_total)}`),
    figure("Agents", m.paused || !m.ready ? "paused" : "flowing", `paused ${duration(waited)} in all`),
    figure("Disk free", size(m.disk_free_bytes), memory && `${size(memory)} of memory in use`),
  ];
}

function routes({ routes, metrics, now }) {
  const rank = (route) => ["error", "warning", "ok"].indexOf(STATES[route.state]);
  const rows = routes.map((route) => ({ ...route, ...metrics.routes[route.name] }));
  const both = (kind) => (row) => count(row[`${kind}_records_total`] + row[`job_${kind}_rows_total`]);
  const where = (row) => [row.match, row.outputs.join(", ")].filter(Boolean).join(" → ");
  const lastError = ({ last_error: error, retries_total: tries }) =>
    error && lines(code(error.text), quiet(`${duration(now - error.at)} ago; failed tries: ${count(tries)}`));
  return table(rows.sort((a, b) => rank(a) - rank(b)), "None.", [
    ["Route", (row) => lines(element("b", "", row.name), quiet(where(row))), "name"],
    ["State", (row) => badge(row.state, STATES[row.state])],
    ["Backlog", (row) => size(row.backlog_bytes), NUMBER],
    ["Lag", (row) => duration(row.lag_seconds), NUMBER],
    ["Rate", (row) => `${rate(row.rate)}/s`, NUMBER],
    ["Written", both("written"), NUMBER],
    ["Filtered", both("filtered"), NUMBER],
    ["Rejected", both("rejected"), NUMBER],
    ["Last error", lastError, "wide"],
  ]);
}

const rejects = ({ rejects, now }) =>
  table(rejects, "None since the daemon started, or all were replayed.", [
    ["When", (row) => `${duration(now - row.at)} ago`, "short"],
    ["Records", (row) => count(row.count), NUMBER],
    ["Route", (row) => row.route, "name"],
    ["Tag", (row) => code(row.tag), "name"],
    ["The first of them", (row) => lines(element("span", "", row.reason), row.record && code(row.record), quiet(row.file)), "wide"],
  ]);

const senders = ({ senders, metrics, now }) => [
  table(senders, "None.", [
    ["Address", (row) => code(row.peer), "name"],
    ["Kind", (row) => row.kind],
    ["Connected", (row) => duration(now - row.connected_at), NUMBER],
    ["Sent", (row) => size(row.bytes), NUMBER],
  ]),
  ...part(senders.length, metrics.connections, "busiest"),
];

const transactions = ({ transactions, metrics, now }) => [
  table(transactions, "None.", [
    ["Tag and key", (row) => lines(code(row.tag), quiet(row.key)), "name"],
    ["State", (row) => badge(row.state, row.state === "open" ? "ok" : "warning")],
    ["Sender", (row) => code(row.sender), "name"],
    ["Age", (row) => duration(now - row.started_at), NUMBER],
    ["Rows", (row) => (row.rows === null ? "–" : count(row.rows)), NUMBER],
  ]),
  ...part(transactions.length, metrics.transactions_open, "oldest"),
];

function show(status) {
  const { now, host } = status;
  const worst = status.problems[0];
  document.title = `${worst ? `${worst.level === "error" ? "✖" : "⚠"} ${worst.title}` : "✓"} · ${host}`;
  fill("host", host);
  const ages = [`up ${duration(now - status.started_at)}`, `config loaded ${duration(now - status.loaded_at)} ago`];
  fill("about", [...status.addresses, ...ages].join(" · "));
  fill("updated", `updated at ${clock(now)}`);
  fill("problems", ...problems(status));
  fill("figures", ...figures(status));
  if (!document.querySelector("#charts svg:hover")) fill("charts", ...charts(status.history, now));
  fill("routes", routes(status));
  fill("rejects", rejects(status));
  fill("senders", ...senders(status));
  fill("transactions", ...transactions(status));
  document.querySelector("main").hidden = false;
}

function showLost(error) {
  document.title = `✖ No answer · ${last?.host ?? "forward-receiver"}`;
  const age = last ? `What is below is from ${clock(last.now)}. ` : "";
  const cause = { TimeoutError: "It does not answer in time.", TypeError: "It cannot be reached." }[error.name];
  fill(
    "lost",
    element("strong", "", "No answer from the daemon"),
    element("p", "", `${cause ?? error.message} ${age}This page keeps trying.`),
  );
}

async function fetchStatus() {
  const response = await fetch("status.json", { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
  if (!response.ok) throw new Error(`It says: ${(await response.text()).trim()}.`);
  return response.json();
}

async function poll() {
  const status = await fetchStatus().catch(showLost);
  setTimeout(poll, POLL_MILLISECONDS);
  byId("lost").hidden = Boolean(status);
  document.body.classList.toggle("stale", !status);
  if (status) show((last = status));
}

poll();
