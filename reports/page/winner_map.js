// A row for each variant and a column for each layer, grouped by kind and ordered by the winner's time.

function mapCell(layer, variant, box) {
  if (!layer.byVariant.has(variant)) return null;
  const won = layer.variant === variant;
  const behind = bestTime(layer.byVariant.get(variant)) / layer.time;
  const opacity = won ? 1 : Math.max(0.1, 0.42 / Math.max(1, behind) ** 1.5);
  const title = svg("title", {}, `${layer.name}: ${variant} ${won ? "wins" : `takes ${ratio(behind)} the winner's time`}`);
  return svg("rect", { ...box, class: "mark", fill: colourOf(variant), opacity, onclick: () => showDetail(layer) }, title);
}

function winnerMap(layers, width) {
  const kinds = [...groupBy([...layers].sort((a, b) => a.time - b.time), (layer) => layer.kind)].sort();
  const wins = groupBy(layers, (layer) => layer.variant);
  const variants = [...new Set(layers.flatMap((layer) => [...layer.byVariant.keys()]))].sort();
  if (!variants.length) return [];

  const left = Math.min(width * 0.45, 10 + 6.6 * most(variants.map((variant) => variant.length)));
  const [top, gap] = [62, 5];
  const rowHeight = Math.max(15, Math.min(30, Math.floor(300 / variants.length)));
  const step = (width - left - 34 - gap * (kinds.length - 1)) / layers.length;
  const rowTop = (row) => top + row * rowHeight;
  const shapes = variants.map((variant, row) => {
    const y = rowTop(row) + rowHeight / 2 + 3;
    return [
      svg("text", { class: "label", x: 0, y }, variant),
      svg("text", { x: width, y, "text-anchor": "end" }, wins.get(variant)?.length ?? 0),
    ];
  });

  let x = left;
  let labelledTo = 0; // slanted, so that the headings of narrow groups fit
  for (const [kind, ofKind] of kinds) {
    labelledTo = Math.max(labelledTo + 17, x + (step * ofKind.length) / 2);
    shapes.push(svg("text", { transform: `translate(${labelledTo} ${top - 10}) rotate(35)`, "text-anchor": "end" }, kind));
    shapes.push(svg("path", { class: "roof", d: `M${x} ${top - 4}h${step * ofKind.length - (step > 5 ? 1 : 0)}` }));
    for (const layer of ofKind) {
      const box = { x, width: step > 5 ? step - 1 : step, height: rowHeight - 2 };
      shapes.push(variants.map((variant, row) => mapCell(layer, variant, { ...box, y: rowTop(row) })));
      x += step;
    }
    x += gap;
  }
  shapes.push(svg("text", { x: width, y: top - 8, "text-anchor": "end" }, "wins"));
  return [svg("svg", { width, height: rowTop(variants.length), role: "img", "aria-label": "Map of winners" }, shapes)];
}
