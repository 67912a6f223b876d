// Building the page. Text only ever enters it as text nodes and attribute values, never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

const byId = (id) => document.getElementById(id);
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const fixed = (value, digits, unit = "") => (value == null ? "–" : value.toFixed(digits) + unit);
const ratio = (value) => fixed(value, 2, "×");
const percent = (share, digits) => fixed(share == null ? null : 100 * share, digits, "%");
const duration = (us) => (us >= 1e4 ? fixed(us / 1e3, 2, " ms") : fixed(us, us < 100 ? 2 : 1, " µs"));
const short = (value) => String(Number(value.toPrecision(3)));
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function bytes(count) {
  if (!count) return "–";
  const power = Math.min(3, Math.floor(Math.log2(count) / 10));
  return `${short(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

// A bar between two shares of its full width, with an optional tick.
function bar(from, to, colour, tick = null) {
  const style = `left:${100 * Math.min(from, to)}%;width:${100 * Math.abs(to - from)}%;color:${colour}`;
  const mark = tick != null && html("b", { style: `left:${100 * tick}%` });
  return html("span", { class: "bar" }, html("i", { style }), mark);
}

// A column is {title, key, cell, style}: `key` gives a row's value to sort by, `cell` what to show.
// `order` is {title, sign}; the table updates it, so that it outlives a redraw.
function sortableTable(columns, rows, order, onPick = null) {
  const collator = new Intl.Collator(undefined, { numeric: true });
  const table = html("table");

  function sorted() {
    const key = columns.find((column) => column.title === order.title)?.key;
    if (!key) return rows;
    return [...rows].sort((first, second) => {
      const [a, b] = [key(first), key(second)];
      if (a == null || b == null) return (a == null) - (b == null);
      return order.sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
    });
  }

  function heading({ title, style }, index) {
    const onclick = () => {
      Object.assign(order, { title, sign: order.title === title ? -order.sign : 1 });
      draw();
      table.querySelectorAll("th button")[index].focus();
    };
    const direction = order.title !== title ? null : order.sign > 0 ? "ascending" : "descending";
    return html("th", { class: style, "aria-sort": direction }, html("button", { onclick }, title));
  }

  function line(row) {
    const cells = columns.map(({ key, cell, style }) => html("td", { class: style }, (cell ?? key)(row)));
    return html("tr", onPick ? { onclick: () => onPick(row) } : {}, cells);
  }

  function draw() {
    const head = html("thead", {}, html("tr", {}, columns.map(heading)));
    table.replaceChildren(head, html("tbody", {}, sorted().map(line)));
  }

  draw();
  return table;
}
