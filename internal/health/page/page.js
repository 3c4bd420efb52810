// Whatever comes from the databases reaches the document through textContent alone.

const POLL_MS = 2000;
const TIMEOUT_MS = 10000;
const HISTORY_MS = 10 * 60 * 1000;
const MAX_ROWS = 200; // the filter finds the rest
const MAX_NAMES = 10;

const $ = (selector, root = document) => root.querySelector(selector);

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

const count = (n) => Math.round(n).toLocaleString("en");

function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${(n / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

function duration(s) {
  if (s < 120) return `${s.toFixed(s < 10 ? 1 : 0)} s`;
  return s < 7200 ? `${count(s / 60)} min` : `${(s / 3600).toFixed(1)} h`;
}

// A Plot draws one series. A null value is unknown, and leaves a gap.
class Plot {
  points = [];

  constructor(selector) {
    this.figure = $(selector);
    this.figure.append($("#plot").content.cloneNode(true));
  }

  // The plot is as tall as its peak, or as the limit if there is one.
  add(value, format, note, limit = 0) {
    const now = Date.now();
    if (format !== this.format) this.points = []; // another unit
    this.format = format;
    this.points = [...this.points.filter((p) => now - p.at < HISTORY_MS), { at: now, value }];

    const span = Math.max(now - this.points[0].at, POLL_MS);
    const peak = Math.max(0, ...this.points.map((p) => p.value));
    const runs = [[]];
    for (const p of this.points) {
      if (p.value === null) runs.push([]);
      else runs.at(-1).push([300 * (1 - (now - p.at) / span), 80 * (1 - p.value / (Math.max(peak, limit) || 1))]);
    }
    const path = (shape) => runs.filter((run) => run.length).map(shape).join("");
    $(".line", this.figure).setAttribute("d", path((run) => `M${run[0]}L${run.join("L")}`));
    $(".area", this.figure).setAttribute("d", path((run) => `M${run[0][0]},80L${run.join("L")}V80Z`));
    $(".value", this.figure).textContent = value === null ? "–" : format(value);
    $(".note", this.figure).textContent = note;
    $(".span", this.figure).textContent = `last ${duration(span / 1000)}`;
    $(".peak", this.figure).textContent = `peak ${format(peak)}`;
  }
}

const plots = { lag: new Plot("#lag"), throughput: new Plot("#throughput"), wal: new Plot("#wal") };
const changeRate = (n) => `${count(n)} changes/s`;
const byteRate = (n) => `${bytes(n)}/s`;
let previous = null; // the last reading of the process's counters
let tables = [];

function showVerdict({ level, summary, action }, name) {
  $("#verdict").className = level;
  $("#level").textContent = level;
  $("#summary").textContent = summary;
  $("#action").textContent = action ? `What to do: ${action}` : "Nothing to do.";
  if (name) $("#name").textContent = name;
  document.title = `${level.toUpperCase()} · pgratchet ${$("#name").textContent}`;
}

function showThroughput(process) {
  const now = Date.now();
  const rate = (key) => (process && previous ? Math.max(0, process[key] - previous[key]) / ((now - previous.at) / 1000) : null);
  if (process?.role === "standby") {
    plots.throughput.add(null, changeRate, "another process drives the stream");
  } else if (process && process.copy_done < process.copy_total) {
    plots.throughput.add(rate("copy_done"), byteRate, `copied ${bytes(process.copy_done)} of about ${bytes(process.copy_total)}`);
  } else {
    plots.throughput.add(rate("changes"), changeRate, process ? `${count(process.changes)} changes in ${count(process.batches)} ${process.batches === 1 ? "batch" : "batches"}` : "");
  }
  previous = process && { ...process, at: now };
}

function showWAL(slot) {
  let note = "";
  if (slot?.max_slot_wal_keep_size < 0) note = "held by the slot, with no limit";
  else if (slot?.safe_wal_size != null) note = `held; ${bytes(Math.max(slot.safe_wal_size, 0))} left of ${bytes(slot.max_slot_wal_keep_size)}`;
  plots.wal.add(slot?.retained_bytes ?? null, bytes, note, slot?.max_slot_wal_keep_size);
}

function some(names) {
  if (!names?.length) return "";
  return names.slice(0, MAX_NAMES).join(", ") + (names.length > MAX_NAMES ? `, and ${count(names.length - MAX_NAMES)} more` : "");
}

// replaceChildren would end the reader's selection, so it is used only on a change.
function update(parent, children) {
  if (parent.textContent !== children.map((child) => child.textContent).join("")) parent.replaceChildren(...children);
}

function showFacts(s, process) {
  const facts = {
    "Phase": s?.phase,
    "This process": process && `${process.role}; ${count(process.retries)} retries; breaker ${process.breaker}`,
    "Position": s?.system_id && `${s.applied_lsn} on timeline ${s.timeline} of system ${s.system_id}`,
    "Slot": s?.slot && `${s.slot.name} (${s.slot.wal_status}, ${s.slot.active ? "in use" : "idle"})`,
    "Not streamed": some(s?.not_streamed),
    "Schema drift": some(s?.drift?.map((d) => `${d.object}: ${d.detail}`)),
    "Skipped": some(s?.skipped),
    "Last error": s?.last_error && `${new Date(s.last_error.at).toLocaleString()}: ${s.last_error.message}`,
  };
  update($("#facts"), Object.entries(facts).filter(([, text]) => text).flatMap(([term, text]) => [element("dt", term), element("dd", text)]));
}

function showTables() {
  const wanted = $("#filter").value.toLowerCase();
  const ready = (table) => table.state === "ready";
  const matches = tables.filter((t) => t.name.toLowerCase().includes(wanted)).sort((a, b) => ready(a) - ready(b));
  update($("#rows"), matches.slice(0, MAX_ROWS).map((table) => {
    const row = document.createElement("tr");
    row.append(element("td", table.name), element("td", table.state, table.state));
    return row;
  }));
  $("#count").textContent = `${count(tables.filter(ready).length)} of ${count(tables.length)} ready`;
  $("#more").textContent = matches.length > MAX_ROWS ? `And ${count(matches.length - MAX_ROWS)} more. Filter to find them.` : "";
}

async function read() {
  try {
    const response = await fetch("page.json", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return await response.json();
  } catch {
    return { verdict: { level: "failing", summary: "The sync process does not answer.", action: "Run pgratchet status: it says whether the stream has stopped, and why." } };
  }
}

async function poll() {
  const { verdict, status, process } = await read();
  setTimeout(poll, POLL_MS);
  showVerdict(verdict, status?.name);
  plots.lag.add(status?.lag_seconds ?? null, duration, status?.lag_bytes == null ? "" : `${bytes(status.lag_bytes)} of WAL`);
  showThroughput(process);
  showWAL(status?.slot);
  showFacts(status, process);
  tables = status?.tables ?? [];
  showTables();
}

$("#filter").addEventListener("input", showTables);
poll();
