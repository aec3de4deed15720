// The threshold explorer. The counts at each stop come from clframe's sweep. The formulas here
// mirror clframe's metrics, and a browser test holds the two equal.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("explorer-data").textContent);
const stops = data.stops.map(Number);
const [lowest, highest] = [stops[data.edges[0]], stops[data.edges.at(-1)]];
const CELLS = ["tp", "fp", "fn", "tn"];
const ROUND_RATES = [
  0.0001, 0.0002, 0.0003, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03,
  0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9,
];
// An assumed rate of null means the segment's own, and a stop of null the decisions in force.
const START = { segment: 0, stop: data.start, assumed: null };
let state = START;

const ratio = (part, whole) => (whole > 0 ? part / whole : null);

function countsAt({ segment, stop }) {
  const figures = data.segments[segment];
  if (stop === null) return figures.in_force;
  return Object.fromEntries(Object.keys(figures.in_force).map((name) => [name, figures[name][stop]]));
}

function observedRate() {
  const { tp, fp, fn, tn } = countsAt(state);
  return ratio(tp + fn, tp + fp + fn + tn);
}

// The slider's positions: round rates, with null where the observed rate falls among them.
function rates() {
  const observed = observedRate() ?? 0;
  const below = ROUND_RATES.filter((rate) => rate < observed);
  return [...below, null, ...ROUND_RATES.slice(below.length)];
}

// The counts reweighted to another base rate, or null if either class is absent.
function reweighted(counts, rate) {
  if (rate === null) return counts;
  const { tp, fp, fn, tn } = counts;
  const [positives, negatives] = [tp + fn, fp + tn];
  if (!(positives > 0 && negatives > 0)) return null;
  const total = positives + negatives;
  const positive = (count) => (count / positives) * (total * rate);
  const negative = (count) => (count / negatives) * (total * (1 - rate));
  return { tp: positive(tp), fp: negative(fp), fn: positive(fn), tn: negative(tn) };
}

function measure({ tp, fp, fn, tn }) {
  const [actual, predicted] = [(tp + fn) * (fp + tn), (tp + fp) * (fn + tn)];
  const correlation = predicted > 0 ? (tp * tn - fp * fn) / Math.sqrt(actual * predicted) : 0;
  return {
    accuracy: ratio(tp + tn, tp + fp + fn + tn),
    "never-alert": ratio(fp + tn, tp + fp + fn + tn),
    recall: ratio(tp, tp + fn),
    precision: ratio(tp, tp + fp),
    mcc: actual > 0 ? correlation : null,
  };
}

// Costs that differ from row to row are known only at the observed base rate.
function cost(counts) {
  if (!counts || state.assumed === null) return counts?.cost;
  return data.costs && CELLS.reduce((sum, cell) => sum + counts[cell] * data.costs[cell], 0);
}

// Python's rounding, so that a number reads the same here as in the verdict.
const fixed = (value, decimals) =>
  value.toLocaleString("en", {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
    roundingMode: "halfEven",
  });

function percent(value) {
  const fromAnEnd = Number(Math.min(value, 1 - value).toFixed(12));
  const near = fromAnEnd > 0 && fromAnEnd < 0.01;
  return `${fixed(100 * value, near ? Math.min(-Math.floor(Math.log10(fromAnEnd)) - 1, 6) : 1)}%`;
}

function amount(value) {
  if (Number.isInteger(value) || value >= 1000) return fixed(value, 0);
  return value >= 1 ? fixed(value, 1) : value.toPrecision(2);
}

const score = (value) => String(Number(value.toPrecision(7))).replace("Infinity", "∞");

// Writes a value into its readout, and returns the text.
function show(name, value, format, otherwise = "undefined") {
  const readout = byId(`explorer-${name}`);
  readout.dataset.value = value ?? "";
  readout.textContent = (value ?? null) === null ? otherwise : format(value);
  return readout.textContent;
}

// One class's histogram, from the middle line up (direction -1) or down (1).
function histogram(above, below, direction) {
  const inner = data.edges.slice(1, -1).map((stop) => above[stop]);
  const remaining = [above[0] + below[0], ...inner, 0];
  const bars = remaining.slice(1).map((rest, i) => Math.max(remaining[i] - rest, 0));
  const tallest = Math.max(...bars) || 1;
  const steps = bars.map(
    (bar, i) => `V${50 + direction * 48 * Math.sqrt(bar / tallest)}H${(100 * (i + 1)) / bars.length}`,
  );
  return `M0 50${steps.join("")}V50Z`;
}

function remark(counts, metrics) {
  if (!counts) return "This segment lacks a class, so it cannot be reweighted for another base rate.";
  if (counts.tp + counts.tn >= 9 * (counts.fp + counts.fn) && counts.tp < counts.fn) {
    return `The accuracy trap: ${percent(metrics.accuracy)} accurate, yet most positives are missed.`;
  }
  if (counts.fp > counts.tp && counts.tp > 0) {
    return "Calling every row negative would be more accurate than this model, and would find nothing.";
  }
  return "";
}

function render() {
  const segment = data.segments[state.segment];
  const threshold = stops[state.stop] ?? (segment.threshold ? Number(segment.threshold) : null);
  const place = Math.min(Math.max(threshold ?? (lowest + highest) / 2, lowest), highest);
  for (const id of ["cut", "alerting"]) byId(id).style.display = threshold === null ? "none" : "";
  const x = (100 * (place - lowest)) / (highest - lowest);
  byId("positive-scores").setAttribute("d", histogram(segment.tp, segment.fn, -1));
  byId("negative-scores").setAttribute("d", histogram(segment.fp, segment.tn, 1));
  for (const end of ["x1", "x2"]) byId("cut").setAttribute(end, x);
  byId("alerting").setAttribute("x", x);
  byId("alerting").setAttribute("width", 100 - x);

  byId("segment").selectedIndex = state.segment;
  // A closed list cuts a long name, so it is also written out whole.
  byId("picked").textContent = segment.name.length > 24 ? segment.name : "";
  byId("threshold").value = place;
  const rule = show("threshold", threshold, (value) => `score ${data.sign < 0 ? "≤" : "≥"} ${score(data.sign * value + 0)}`, "as in force");
  byId("threshold").setAttribute("aria-valuetext", rule);
  const origin = state.assumed === null ? "as observed" : "assumed";
  const rate = show("base-rate", state.assumed ?? observedRate(), (r) => `${percent(r)}, ${origin}`);
  byId("base-rate").value = rates().indexOf(state.assumed);
  byId("base-rate").setAttribute("aria-valuetext", rate);

  const counts = reweighted(countsAt(state), state.assumed);
  const metrics = counts ? measure(counts) : {};
  for (const cell of CELLS) show(cell, counts?.[cell], amount);
  for (const name of ["accuracy", "never-alert", "recall", "precision"]) {
    show(name, metrics[name], percent);
  }
  show("mcc", metrics.mcc, (value) => fixed(value, 3));
  if (byId("explorer-cost")) show("cost", cost(counts), (value) => fixed(value, Math.abs(value) >= 1000 ? 0 : Math.abs(value) >= 100 ? 1 : 3));
  const remarkText = remark(counts, metrics);
  Object.assign(byId("explorer-remark"), { textContent: remarkText, hidden: !remarkText });
}

function change(changes) {
  state = { ...state, ...changes };
  render();
}

function nearestStop(value) {
  const distances = stops.map((stop) => Math.abs(stop - value));
  return distances.indexOf(Math.min(...distances));
}

data.segments.forEach(({ name }) => byId("segment").add(new Option(name)));
// Edges are multiples of a round step, so every tenth or twentieth is a round number.
const barWidth = (highest - lowest) / (data.edges.length - 1);
const barsPerTick = data.edges.length > 55 ? 20 : 10;
for (const edge of data.edges.map((stop) => stops[stop])) {
  if (Math.round(edge / barWidth) % barsPerTick !== 0) continue;
  const tick = byId("score-ticks").appendChild(document.createElement("span"));
  tick.textContent = score(data.sign * edge + 0);
  tick.style.left = `${(100 * (edge - lowest)) / (highest - lowest)}%`;
}
Object.assign(byId("threshold"), { min: lowest, max: highest });
byId("base-rate").max = ROUND_RATES.length;

byId("segment").onchange = ({ target }) => change({ segment: target.selectedIndex });
// A search leaves the segments that match in the list, and picks the first of them.
const segmentSearch = byId("segment-search");
segmentSearch.hidden = data.segments.length <= 15;
segmentSearch.oninput = ({ target }) => {
  const options = [...byId("segment").options];
  options.forEach((option) => (option.hidden = !hasText(option.text, target.value)));
  const first = options.findIndex((option) => !option.hidden);
  if (first >= 0) change({ segment: first });
  else byId("picked").textContent = "No segment has that in its name.";
};
byId("threshold").oninput = ({ target }) => change({ stop: nearestStop(target.valueAsNumber) });
// The stops are uneven, so the browser's own step could snap back to the same one.
byId("threshold").onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const from = state.stop ?? nearestStop(event.target.valueAsNumber);
  change({ stop: Math.min(Math.max(from + step, 0), stops.length - 1) });
};
byId("base-rate").oninput = ({ target }) => change({ assumed: rates()[target.valueAsNumber] });
byId("reset").onclick = () => {
  segmentSearch.querySelector("input").value = "";
  for (const option of byId("segment").options) option.hidden = false;
  change(START);
};
render();
