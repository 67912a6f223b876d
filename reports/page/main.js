// The controls, the totals and the table of layers. The filters apply to everything on the page.

const layerOrder = { title: null, sign: 1 };
const deviceLayers = () => allLayers.filter((layer) => layer.device === byId("device").value);
const withWinner = (layers) => layers.filter((layer) => layer.time > 0);

function shownLayers() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const { selectedIndex, value } = byId("workload");
  return deviceLayers().filter((layer) =>
    (selectedIndex === 0 || layer.workload === value) && words.every((word) => layer.searchText.includes(word)));
}

const figure = (title, value, remark, style = null) =>
  html("div", { class: "card" }, title, html("strong", { class: style }, value), html("small", {}, remark));

function totals(layers, host) {
  const tuned = withWinner(layers);
  const lacking = layers.length > tuned.length ? `; ${layers.length - tuned.length} more without a winner` : "";
  const total = (subset) => sum(subset.map((layer) => layer.total));
  const cards = [figure(host ? "Total CPU time" : "Total time", duration(total(tuned)),
    `${plural(tuned.length, "layer")}, weighted by count${lacking}`)];
  const compared = tuned.filter((layer) => layer.speedUp);
  if (compared.length) {
    const cudnn = sum(compared.map((layer) => layer.cudnn * layer.count));
    const scope = compared.length < tuned.length ? ` on ${plural(compared.length, "layer")}` : "";
    const ours = compared.filter((layer) => layer.variant !== "cudnn").length;
    cards.push(
      figure("Speed-up over cuDNN", ratio(cudnn / total(compared)),
        `${duration(total(compared))} against ${duration(cudnn)}${scope}`,
        cudnn < total(compared) ? "bad" : "good"),
      figure("Typical speed-up", ratio(geometricMean(compared.map((layer) => layer.speedUp))), "geometric mean of the layers"),
      figure("Faster than cuDNN", `${ours} of ${compared.length}`, "layers that another variant wins"));
  }
  const distances = tuned.map((layer) => layer.overFloor).filter(Boolean);
  if (distances.length) {
    cards.push(figure("Time over the floor", ratio(geometricMean(distances)), `geometric mean; at worst ${ratio(most(distances))}`));
  }
  return cards;
}

// On a logarithmic scale, so that twice as fast and twice as slow are equally long.
function speedUpBars(layers) {
  const logs = layers.map((layer) => Math.log(layer.speedUp ?? 1));
  const [low, high] = [Math.min(0, least(logs)), Math.max(Math.log(2), most(logs))];
  const place = (speedUp) => (Math.log(speedUp) - low) / (high - low);
  return ({ speedUp }) => speedUp == null ? ["–", html("span", { class: "bar" })] :
    [ratio(speedUp), bar(place(1), place(speedUp), speedUp < 1 ? "var(--bad)" : "var(--good)", place(1))];
}

function winnerCell(layer) {
  if (layer.time == null) return html("span", { class: "bad" }, "none");
  const notes = ["pinned", "stale", "disturbed"].filter((note) => layer[note]);
  return [variantLabel(layer.variant), notes.map(tag), layer.timer === "events" && tag("CUDA events")];
}

function layerColumns(layers, host) {
  const time = (title, field, style) => ({ title, style, key: (l) => l[field], cell: (l) => duration(l[field]) });
  return [
    { title: "Layer", key: (l) => l.name, cell: (l) => html("button", { title: l.name }, l.name) },
    { title: "Count", style: "number wide", key: (l) => l.count },
    time(host ? "CPU time" : "Time", "time", "number"),
    !host && time("cuDNN", "cudnn", "number wide"),
    !host && { title: "Speed-up", style: "number with-bar", key: (l) => l.speedUp, cell: speedUpBars(layers) },
    !host && { title: "Over floor", style: "number wide", key: (l) => l.overFloor, cell: (l) => ratio(l.overFloor) },
    { title: "Winner", key: (l) => l.variant, cell: winnerCell },
    { title: "Spec", style: "wrap wide", key: (l) => l.spec, cell: (l) => html("code", {}, l.spec) },
  ].filter(Boolean);
}

function drawCharts() {
  const layers = withWinner(shownLayers());
  const map = winnerMap(layers, byId("map").clientWidth);
  const height = Math.max(300, (map[0]?.getAttribute("height") ?? 0) - 20);
  byId("map").replaceChildren(...map);
  byId("roofline").replaceChildren(...roofline(layers, deviceLayers(), byId("roofline").clientWidth, height));
}

function draw() {
  const layers = shownLayers();
  const { device, host, cache } = deviceLayers()[0] ?? {};
  const conditions = host ? "CPU times, which say nothing about a GPU" : `${cache} L2 cache`;
  byId("conditions").textContent = device ? `${device} · ${conditions} · convtune ${report.version}` : "No results.";
  byId("totals").replaceChildren(...totals(layers, host));
  byId("layers").replaceChildren(layers.length
    ? sortableTable(layerColumns(layers, host), layers, layerOrder, showDetail)
    : html("p", {}, "No layer matches."));
  drawCharts();
}

function offer(id, values, first = []) {
  const distinct = [...new Set(values)];
  fill(byId(id), { onchange: draw }, [first, distinct.map((value) => html("option", { value }, value || "Single layers"))]);
  byId(id).hidden = distinct.length < 2;
}

const root = document.documentElement;
root.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
offer("device", [...allLayers].sort((a, b) => a.host - b.host).map((layer) => layer.device));
offer("workload", allLayers.map((layer) => layer.workload), html("option", {}, "All workloads"));
byId("filter").addEventListener("input", draw);
byId("theme").addEventListener("click", () => root.classList.toggle("dark"));
byId("detail").addEventListener("click", (event) => event.target === event.currentTarget && event.target.close());
addEventListener("resize", drawCharts);
draw();
