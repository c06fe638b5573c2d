import { clock, duration, element, rate, size } from "./text.js";

// A point is [time, received, written, rejected, lag, backlog]. A series is its name and its place there.
const CHARTS = [
  { title: "Records a second", format: rate, series: { written: 2, rejected: 3, received: 1 } },
  { title: "Longest lag", format: duration, series: { lag: 4 } },
  { title: "Largest backlog", format: size, series: { backlog: 5 } },
];
const SHORTEST_SPAN = 60;

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function chart({ title, format, series }, points, now) {
  const start = Math.min(points[0]?.[0] ?? now, now - SHORTEST_SPAN);
  const top = Math.max(1, ...points.flatMap((point) => Object.values(series).map((place) => point[place])));
  const x = (time) => (100 * (time - start)) / (now - start);
  const plot = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  for (const [name, place] of Object.entries(series)) {
    const corners = points.map((point) => `${x(point[0])},${99 - (97 * point[place]) / top}`);
    plot.append(shape("polyline", { class: name, points: corners.join(" ") }));
  }
  const cursor = plot.appendChild(shape("line", { y1: 0, y2: 100, x1: -9, x2: -9 }));
  const legend = element("p", "legend");
  const end = element("span");

  function read(point, isLatest) {
    const entries = Object.entries(series).sort((a, b) => a[1] - b[1]);
    legend.replaceChildren(
      ...entries.map(([name, place]) =>
        element("span", name, `${name} `, element("b", "", point ? format(point[place]) : "–")),
      ),
    );
    end.textContent = isLatest ? clock(now) : `at ${clock(point[0])}`;
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, isLatest ? -9 : x(point[0]));
  }

  plot.onpointerleave = () => read(points.at(-1), true);
  plot.onpointermove = (event) => {
    const box = plot.getBoundingClientRect();
    const time = start + ((event.clientX - box.left) / box.width) * (now - start);
    if (points.length) read(points.find((point) => point[0] >= time) ?? points.at(-1), false);
  };
  read(points.at(-1), true);
  return element(
    "figure",
    "",
    element("figcaption", "", title),
    legend,
    element("p", "axis", format(top)),
    plot,
    element("p", "axis", element("span", "", clock(start)), end),
  );
}

export const charts = (points, now) => CHARTS.map((each) => chart(each, points, now));
