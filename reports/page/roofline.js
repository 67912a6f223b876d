// The rate of each winner against its layer's arithmetic intensity, both on logarithmic axes.

function logScale(values, from, to) {
  const [low, high] = [least(values) / 1.6, most(values) * 1.6];
  const place = (value) => from + ((to - from) * Math.log(value / low)) / Math.log(high / low);
  const steps = high / low > 300 ? [1] : high / low > 10 ? [1, 3] : [1, 2, 5];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power < high; ++power) {
    ticks.push(...steps.map((step) => step * 10 ** power).filter((tick) => tick >= low && tick <= high));
  }
  return { place, ticks, low, high };
}

// The roofs are read off the floors of the device's layers. A floor set by arithmetic gives the type's peak
// rate exactly, so a top rate that two different layers share is that peak.
function roofsOf(layers) {
  const withFloor = layers.filter((layer) => layer.floor > 0);
  const peaks = [];
  for (const [dtype, ofType] of groupBy(withFloor, (layer) => layer.dtype)) {
    const rate = most(ofType.map((layer) => layer.flops / layer.floor));
    const atPeak = ofType.filter((layer) => layer.flops / layer.floor > 0.9999 * rate);
    if (new Set(atPeak.map((layer) => layer.flops)).size > 1) peaks.push({ dtype, rate });
  }
  return { bandwidth: most(withFloor.map((layer) => layer.bytes / layer.floor)), peaks };
}

function drawRoofs({ bandwidth, peaks }, x, y) {
  const line = (x1, y1, x2, y2) =>
    svg("path", { class: "roof", d: `M${x.place(x1)} ${y.place(y1)}L${x.place(x2)} ${y.place(y2)}` });
  const from = Math.max(x.low, y.low / bandwidth);
  const to = Math.min(x.high, y.high / bandwidth, peaks.length ? most(peaks.map((p) => p.rate)) / bandwidth : Infinity);
  const shapes = [];
  if (bandwidth > 0 && from < to) {
    const middle = from * (to / from) ** 0.3;
    const at = { x: x.place(middle) - 6, y: y.place(middle * bandwidth) - 8, "text-anchor": "end" };
    shapes.push(line(from, from * bandwidth, to, to * bandwidth), svg("text", at, `${short(bandwidth / 1e6)} TB/s`));
  }
  for (const [rate, types] of groupBy(peaks, (peak) => Number(peak.rate.toPrecision(3)))) {
    if (rate < y.low || rate > y.high || rate / bandwidth > x.high) continue;
    const at = { x: x.place(x.high), y: y.place(rate) - 4, "text-anchor": "end" };
    const label = `${types.map((peak) => peak.dtype).join(", ")} peak`;
    shapes.push(line(Math.max(x.low, rate / bandwidth), rate, x.high, rate), svg("text", at, label));
  }
  return shapes;
}

function drawAxes(x, y, host) {
  const [left, right, bottom, top] = [x.place(x.low), x.place(x.high), y.place(y.low), y.place(y.high)];
  const [unit, flopsPerUs] = host ? ["GFLOP/s on the CPU", 1e3] : ["TFLOP/s", 1e6];
  const upright = `translate(10 ${(top + bottom) / 2}) rotate(-90)`;
  return [
    x.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${x.place(tick)} ${top}V${bottom}` }),
      svg("text", { x: x.place(tick), y: bottom + 14, "text-anchor": "middle" }, short(tick)),
    ]),
    y.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${left} ${y.place(tick)}H${right}` }),
      svg("text", { x: left - 5, y: y.place(tick) + 4, "text-anchor": "end" }, short(tick / flopsPerUs)),
    ]),
    svg("text", { x: (left + right) / 2, y: bottom + 30, "text-anchor": "middle" }, "flops per byte"),
    svg("text", { transform: upright, "text-anchor": "middle" }, unit),
  ];
}

function roofline(layers, deviceLayers, width, height) {
  const intensity = (layer) => layer.flops / layer.bytes;
  const shown = layers.filter((layer) => layer.flops > 0);
  const omitted = layers.length > shown.length &&
    html("span", { class: "muted" }, `Not shown: ${plural(layers.length - shown.length, "layer")} without products`);
  if (!shown.length) return omitted ? [omitted] : [];
  const rates = shown.flatMap((layer) => [layer.flops / layer.time, layer.flops / (layer.floor || layer.time)]);
  const x = logScale(shown.map(intensity), 52, width - 14);
  const y = logScale(rates, height - 36, 8);
  const stems = shown.filter((layer) => layer.floor).map((layer) => {
    const d = `M${x.place(intensity(layer))} ${y.place(layer.flops / layer.time)}V${y.place(layer.flops / layer.floor)}`;
    return svg("path", { d, stroke: colourOf(layer.variant), opacity: 0.4 });
  });
  const dots = shown.map((layer) => {
    const at = { cx: x.place(intensity(layer)), cy: y.place(layer.flops / layer.time), r: shown.length > 300 ? 3 : 4.5 };
    const title = svg("title", {}, `${layer.name}: ${layer.variant}, ${duration(layer.time)}`);
    return svg("circle", { ...at, class: "mark", fill: colourOf(layer.variant), onclick: () => showDetail(layer) }, title);
  });
  const legend = [...new Set(shown.map((layer) => familyOf(layer.variant)))].sort();
  return [
    svg("svg", { width, height, role: "img", "aria-label": "Roofline" },
      drawAxes(x, y, shown[0].host), drawRoofs(roofsOf(deviceLayers), x, y), stems, dots),
    html("div", { class: "legend" }, legend.map((family) => html("span", {}, variantLabel(family))), omitted),
  ];
}
