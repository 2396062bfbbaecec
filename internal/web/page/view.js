// Building blocks of the page. Text only ever becomes text nodes, so no name can turn into markup.

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const span = (className, ...children) => element("span", { className }, ...children);

export const count = (n) => Math.round(n).toLocaleString("en-US");

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 10) return `${Math.max(0, seconds).toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function size(bytes) {
  if (bytes == null) return "–";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// chart draws [milliseconds, value] pairs, scaled to a round number.
export function chart(className, title, points, latest, format) {
  const peak = Math.max(1, ...points.map(([, value]) => value));
  const decade = 10 ** Math.floor(Math.log10(peak));
  const top = [1, 2, 5, 10].map((n) => n * decade).find((n) => n >= peak);
  const end = points.at(-1)?.[0] ?? 0;
  const width = Math.max(30_000, end - (points[0]?.[0] ?? 0));
  const x = (time) => (100 * (1 - (end - time) / width)).toFixed(2);
  const line = points.map(([time, value]) => `${x(time)},${(100 - (98 * value) / top).toFixed(2)}`).join(" ");
  const drawn = points.length < 2 ? [] : [shape("polygon", { points: `${x(points[0][0])},100 ${line} 100,100` }), shape("polyline", { points: line })];
  return element("figure", { className },
    element("figcaption", {}, title, element("b", {}, latest == null ? "–" : format(latest))),
    span("axis scale", format(top)),
    shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title }, ...drawn),
    span("axis", span("", `${duration(width / 1000)} ago`), span("", "now")));
}
