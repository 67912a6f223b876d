// One layer: its candidates, the effect of each parameter, and its failures.

const statusCell = ({ status, generic, flaw, retired }) => [
  status === "winner" ? html("b", { class: "good" }, status) : status,
  generic ? tag("size-generic") : null,
  flaw ? tag("flawed", flaw) : null,
  retired ? tag("retired", retired) : null,
];

const candidateColumns = [
  { title: "Variant", key: (c) => c.variant, cell: (c) => variantLabel(c.variant) },
  { title: "Status", key: (c) => c.status, cell: statusCell },
  { title: "Time", style: "number", key: (c) => c.time, cell: (c) => duration(c.time) },
  { title: "Spread", style: "number", key: (c) => c.spread, cell: (c) => percent(c.spread, 1) },
  { title: "Registers", style: "number", key: (c) => c.registers, cell: (c) => c.registers || "–" },
  { title: "Shared", style: "number", key: (c) => c.shared, cell: (c) => bytes(c.shared) },
  { title: "Occupancy", style: "number", key: (c) => c.occupancy, cell: (c) => percent(c.occupancy || null, 0) },
  { title: "Workspace", style: "number", key: (c) => c.workspace, cell: (c) => bytes(c.workspace) },
  { title: "Config", style: "wrap", key: (c) => c.config, cell: (c) => configText(c.config) },
];

const failureColumns = [
  candidateColumns[0],
  { title: "Status", key: (c) => c.status, cell: (c) => html("span", { class: "bad" }, c.status) },
  candidateColumns.at(-1),
  { title: "Detail", style: "wrap", key: (c) => c.detail, cell: (c) => html("code", {}, html("pre", {}, c.detail)) },
];

const tag = (text, title = null) => html("span", { class: "tag", title }, text);
const configText = (config) => html("code", {}, config.replaceAll(",", " "));

// For each parameter that varies: the best time that each of its values reached.
function parameterEffects(variant, candidates) {
  const choices = candidates.flatMap(({ config, time }) =>
    config.split(",").map((pair) => ({ name: pair.split("=")[0], value: pair.split("=")[1], time })));
  const parameters = [...groupBy(choices, (choice) => choice.name)].map(([name, ofName]) => ({
    name,
    values: [...groupBy(ofName, (choice) => choice.value)]
      .map(([value, ofValue]) => ({ value, time: bestTime(ofValue) }))
      .sort((a, b) => a.value - b.value || a.value.localeCompare(b.value)),
  })).filter(({ values }) => values.length > 1);
  const slowest = most(parameters.flatMap(({ values }) => values.map(({ time }) => time)));
  const row = ({ value, time }) => html("tr", {},
    html("td", { title: value }, value),
    html("td", {}, bar(0, time / slowest, colourOf(variant))),
    html("td", { class: "number" }, duration(time)));
  return parameters.map(({ name, values }) => html("div", {}, html("code", {}, name), html("table", {}, values.map(row))));
}

function variantSection(layer, variant, candidates) {
  const best = bestTime(candidates);
  const behind = layer.time && variant !== layer.variant ? `, ${ratio(best / layer.time)} the winner's time` : "";
  const figures = html("span", { class: "muted" }, ` ${duration(best)}${behind}, best of ${candidates.length}`);
  const effects = parameterEffects(variant, candidates);
  return html("details", { open: variant === layer.variant ? "" : null },
    html("summary", {}, variantLabel(variant), figures),
    effects.length ? html("div", { class: "effects" }, effects) : html("p", { class: "muted" }, "No parameter varied."));
}

function layerFigures(layer) {
  if (layer.time == null) return "No winner.";
  return [
    `${layer.variant} wins with ${duration(layer.time)}${layer.host ? " of CPU time" : ""}.`,
    layer.passedOver && `A candidate of ${layer.passedOver}.`,
    layer.fused && (layer.fused === "none" ? "It fuses no stages." : `It fuses the stages ${layer.fused.replaceAll(" ", ", ")}.`),
    layer.apart && layer.fused !== "none" && `Apart, its stages take ${duration(layer.apart)}.`,
    layer.cudnn && `cuDNN takes ${duration(layer.cudnn)}.`,
    layer.cudnnConv && `Its convolution alone takes ${duration(layer.cudnnConv)}.`,
    layer.floor && `The floor is ${duration(layer.floor)}.`,
  ].filter(Boolean).join(" ");
}

function showDetail(layer) {
  const dialog = byId("detail");
  const variants = [...layer.byVariant].sort((a, b) => bestTime(a[1]) - bestTime(b[1]));
  const failures = layer.candidates.filter((candidate) => candidate.failed);
  const passed = layer.candidates.filter((candidate) => !candidate.failed);
  const section = (id, title, columns, rows, order) => rows.length > 0 &&
    [html("h3", {}, plural(rows.length, title)), html("div", { id, class: "scroll" }, sortableTable(columns, rows, order))];
  dialog.replaceChildren(html("div", {},
    html("button", { class: "close", onclick: () => dialog.close() }, "Close"),
    html("h2", {}, layer.name),
    html("p", {}, html("code", { class: "muted" }, layer.spec)),
    html("p", {}, layerFigures(layer)),
    variants.length > 0 && html("h3", {}, "The best time of each variant, and of each value of its parameters"),
    variants.map(([variant, candidates]) => variantSection(layer, variant, candidates)),
    section("failures", "failure", failureColumns, failures, { title: "Variant", sign: 1 }),
    section("candidates", "candidate", candidateColumns, passed, { title: "Time", sign: 1 }),
    html("p", { class: "muted" }, "Only finalists can win: they were timed again, interleaved. The other times " +
      "are the search's, from fewer samples, or from one for a pruned candidate.")));
  dialog.showModal();
  dialog.scrollTop = 0;
}
