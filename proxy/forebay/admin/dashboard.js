"use strict";
// Draws /status. Names only ever go into textContent, so they stay text.

const SECONDS = 120;
const PLACES = { local: "Local cache", filter: "Filter", grace: "Grace copy", redis: "Redis", origin: "Origin" };
const byId = (id) => document.getElementById(id);
const sum = (rates) => Object.values(rates).reduce((total, rate) => total + rate, 0);
const whole = (number) => Math.round(number).toLocaleString("en");
const share = (part) => (part === null || Number.isNaN(part) ? "–" : `${Math.round(part * 100)}%`);
const time = (seconds) => (seconds === null ? "–" : `≤ ${seconds * 1000} ms`);
const size = (bytes) => (bytes < 2 ** 20 ? `${whole(bytes / 1024)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`);

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Each column is a heading, a kind (name, number, badge or text), and how to get it from a row.
function drawTable(id, rows, ifEmpty, columns) {
  const line = (cells) => {
    const row = document.createElement("tr");
    row.append(...cells);
    return row;
  };
  const cell = (kind, text) => {
    if (kind !== "badge") return element("td", text, kind);
    const holder = element("td", "");
    holder.append(element("span", text, `badge ${text}`));
    return holder;
  };
  const head = line(columns.map(([title, kind]) => element("th", title, kind === "number" ? kind : "")));
  const body = rows.map((row) => line(columns.map(([, kind, read]) => cell(kind, read(row)))));
  byId(id).replaceChildren(...(rows.length ? [head, ...body] : [element("caption", ifEmpty, "empty")]));
}

function drawChart(history, now) {
  const peak = Math.max(1, ...history.map(sum));
  const point = (height, place) => `${SECONDS - history.length + 1 + place},${100 - (100 * height) / peak}`;
  let floor = history.map(() => 0);
  const bands = Object.keys(PLACES).map((place) => {
    const top = history.map((rates, second) => floor[second] + rates[place]);
    const band = document.createElementNS(byId("chart").namespaceURI, "polygon");
    band.setAttribute("class", place);
    band.setAttribute("points", [...top.map(point), ...floor.map(point).reverse()].join(" "));
    floor = top;
    return band;
  });
  byId("chart").replaceChildren(...bands);
  byId("peak").textContent = whole(peak);
  const entry = ([place, title]) =>
    element("li", `${title}: ${whole(now[place])} (${share(now[place] / sum(now))})`, place);
  byId("legend").replaceChildren(...Object.entries(PLACES).map(entry));
}

function drawNames(names) {
  const none = (text) => (names ? text : "Hidden");
  byId("unlock").hidden = Boolean(names);
  drawTable("hot", names?.hot ?? [], none("No key is hot"), [
    ["Key", "name", (row) => row.key],
    ["Reads a second", "number", (row) => whole(row.rate)],
  ]);
  drawTable("big", names?.big ?? [], none("None over 16 KiB"), [
    ["Key", "name", (row) => row.key],
    ["Size", "number", (row) => size(row.bytes)],
  ]);
  drawTable("prefixes", names?.prefixes ?? [], none("No other prefix is filled after its misses"), [
    ["Prefix", "name", (row) => row.prefix],
    ["Misses", "number", (row) => whole(row.nils)],
    ["Then set", "number", (row) => whole(row.refills)],
  ]);
}

function draw(status) {
  const { answered, cache, latency } = status;
  const texts = {
    mode: status.mode,
    about: `version ${status.version}, clients: ${whole(status.clients)}`,
    load: share(status.load_taken_off),
    commands: `${whole(status.commands_per_second)} commands a second in, ${whole(status.upstream_commands_per_second)} out`,
    reads: whole(sum(answered)),
    local: `${share((answered.local + answered.filter) / sum(answered))} answered here`,
    p50: time(latency.p50),
    p99: `99%: ${time(latency.p99)}`,
    cache: size(cache.bytes),
    keys: `${whole(cache.keys)} keys; the limit is ${size(cache.max_bytes)}`,
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  byId("mode").className = `badge ${status.mode}`;
  drawChart(status.history, answered);
  drawTable("rules", status.rules, "", [
    ["Prefix", "name", (row) => row.prefix],
    ["Mode", "badge", (row) => row.mode],
    ["Reads", "number", (row) => whole(row.reads)],
    ["Local", "number", (row) => share(row.local_share)],
    ["", "text", (row) => row.remark],
  ]);
  drawTable("nodes", status.nodes, "", [
    ["Node", "name", (row) => row.node],
    ["State", "badge", (row) => row.state],
    ["Links", "number", (row) => row.links],
    ["99%", "number", (row) => time(row.p99)],
  ]);
  drawNames(status.names);
}

async function refresh() {
  let troubles;
  try {
    const headers = byId("token").value ? { Authorization: `Bearer ${byId("token").value}` } : {};
    const status = await (await fetch("status", { headers, signal: AbortSignal.timeout(5000) })).json();
    draw(status);
    troubles = status.troubles;
  } catch (error) {
    troubles = [`Forebay does not answer, so these figures are old: ${error.message}`];
  }
  byId("troubles").textContent = troubles.join("\n");
  byId("troubles").hidden = !troubles.length;
  setTimeout(refresh, 1000);
}

byId("unlock").addEventListener("submit", (event) => event.preventDefault());
refresh();
