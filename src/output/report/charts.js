// Drawing. Text from the data enters the page only as text nodes.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const colour = (index) => `var(--c${index % 8})`;
const resolved = (name) => getComputedStyle(document.body).getPropertyValue(name);
const brief = (value) => value.toLocaleString("en", {
  maximumSignificantDigits: 4, notation: Math.abs(value) < 1e4 ? "standard" : "compact" });
const sum = (values) => values.reduce((a, b) => a + b, 0);

function legend(entries) {
  return html("div", { class: "legend" }, ...entries.map(([name, paint]) =>
    html("span", {}, html("i", { style: `background: ${paint}` }), name)));
}

function roundSteps(least, most) {
  const rough = (most - least) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const steps = [];
  for (let i = Math.ceil(least / step); i * step <= most; ++i) steps.push(i * step + 0);  // not -0
  return steps;
}

// From values to pixels between `from` and `to`, and the ticks to label.
function scale(axis, values, from, to) {
  const [warp, unwarp] = axis.log ? [Math.log2, (x) => 2 ** x] : [(x) => x, (x) => x];
  const all = [...values, ...(axis.limit ? [axis.limit] : [])].map(warp);
  const margin = 0.08 * (Math.max(...all) - Math.min(...all) || Math.abs(all[0]) || 1);
  const least = axis.zero ? 0 : Math.min(...all) - margin;
  const most = Math.max(...all) + margin;
  const at = (value) => from + (to - from) * (warp(value) - least) / (most - least);
  let steps = roundSteps(least, most);
  if (axis.steps?.length) {
    return { at, ticks: steps.filter((i) => i in axis.steps).map((i) => [i, axis.steps[i]]) };
  }
  if (axis.log && most - least > 2) steps = steps.filter(Number.isInteger);
  return { at, ticks: steps.map(unwarp).map((value) => [value, brief(value)]) };
}

const FRAME = { width: 400, height: 300, left: 58, right: 388, top: 16, bottom: 258 };

function axes(frame, x, xScale, y, yScale) {
  const { width, height, left, right, top, bottom } = frame;
  const text = (px, py, anchor, words, more) => svg("text", { x: px, y: py, "text-anchor": anchor, ...more }, words);
  const across = (value, kind) => svg("line", { class: kind, x1: left, x2: right, y1: yScale.at(value), y2: yScale.at(value) });
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${y.title} against ${x.title}` },
    ...yScale.ticks.flatMap(([value, label]) => [across(value, "grid"), text(left - 6, yScale.at(value) + 4, "end", label)]),
    ...xScale.ticks.map(([value, label]) => text(xScale.at(value), bottom + 16, "middle", label)),
    text((left + right) / 2, height - 6, "middle", x.title),
    text(-(top + bottom) / 2, 11, "middle", y.title, { transform: "rotate(-90)" }));
  if (y.limit) {
    chart.append(across(y.limit, "limit"), text(right, yScale.at(y.limit) - 5, "end", y.limit_label, { class: "bad" }));
  }
  if (x.limit) {
    const px = xScale.at(x.limit);
    chart.append(svg("line", { class: "limit", x1: px, x2: px, y1: top, y2: bottom }),
      text(px, top - 5, "middle", x.limit_label, { class: "bad" }));
  }
  return chart;
}

function scatter({ x, y, marks }, choose) {
  const xScale = scale(x, marks.map((mark) => mark[1]), FRAME.left, FRAME.right);
  const yScale = scale(y, marks.map((mark) => mark[2]), FRAME.bottom, FRAME.top);
  const chart = axes(FRAME, x, xScale, y, yScale);
  const names = [...new Set(marks.map((mark) => mark[4]))];
  for (const name of names.filter(Boolean)) {
    const points = marks.filter((mark) => mark[4] === name).sort((a, b) => a[1] - b[1])
      .map((mark) => `${xScale.at(mark[1])},${yScale.at(mark[2])}`);
    chart.append(svg("polyline", { points: points.join(" "), fill: "none", stroke: colour(names.indexOf(name)) }));
  }
  const labelled = [];
  for (const [row, vx, vy, label, series, faint] of marks) {
    if (faint) continue;
    const [cx, cy] = [xScale.at(vx), yScale.at(vy)];
    const paint = x.limit && vx > x.limit && !series ? "var(--bad)" : colour(names.indexOf(series));
    const mark = svg("circle", { class: "mark", "data-row": row, cx, cy, r: 6, fill: paint },
      svg("title", {}, `${label || series}: ${x.steps[vx] ?? brief(vx)}, ${brief(vy)}`));
    mark.onclick = () => choose(row);
    chart.append(mark);
    if (labelled.length < 12 && labelled.every(([px, py]) => Math.abs(px - cx) > 26 || Math.abs(py - cy) > 12)) {
      labelled.push([cx, cy]);
      chart.append(svg("text", { x: cx - 9, y: cy + 4, "text-anchor": "end", "pointer-events": "none" }, label));
    }
  }
  const key = names.length > 1 ? [legend(names.slice(0, 8).map((name, i) => [name, colour(i)]))] : [];
  return html("div", { class: "card" }, chart, ...key);
}

function stackedBars({ parts, rows, limit }) {
  const frame = { ...FRAME, width: 580, height: 250, right: 572, bottom: 212 };
  const y = { title: "GiB", limit, limit_label: "capacity", zero: true };
  const yScale = scale(y, rows.map(sum), frame.bottom, frame.top);
  const pitch = (frame.right - frame.left) / rows.length;
  const width = Math.min(90, pitch * 0.8);
  const xScale = {
    at: (stage) => frame.left + (stage + 0.5) * pitch,
    ticks: [...rows.keys()].filter((i) => i % Math.ceil(rows.length / 16) === 0).map((i) => [i, `${i}`]),
  };
  const chart = axes(frame, { title: "stage" }, xScale, y, yScale);
  rows.forEach((row, stage) => {
    let below = 0;
    row.forEach((value, part) => {
      const top = yScale.at(below + value);
      chart.append(svg("rect", { x: xScale.at(stage) - width / 2, y: top, width, height: yScale.at(below) - top, fill: colour(part) },
        svg("title", {}, `stage ${stage}, ${parts[part]}: ${brief(value)} GiB`)));
      below += value;
    });
  });
  return [chart, legend(parts.map((name, part) => [name, colour(part)]))];
}

function causeBars({ parts, rows: [values] }) {
  return html("div", { class: "causes" }, ...values.flatMap((value, i) => [
    html("span", {}, parts[i]),
    html("div", { class: "bar", style: `width: ${100 * value / Math.max(...values)}%` }),
    html("span", { class: "number" }, value.toFixed(3)),
    html("span", { class: "number quiet" }, `${(100 * value / sum(values)).toFixed(1)}%`)]));
}

// One chart, or one for each side if the engine has GPUs of its own, and so starts with the trainer.
function phaseCharts(phases, limit) {
  const split = phases[0].engine && phases[1].start === 0;
  const sides = split ? [phases.slice(0, 1), phases.slice(1)] : [phases];
  const frame = { ...FRAME, width: 1180, height: split ? 170 : 240, right: 1170, bottom: split ? 132 : 202 };
  const xScale = scale({ zero: true }, phases.map(({ start, seconds }) => start + seconds), frame.left, frame.right);
  const y = { title: "GiB", limit, limit_label: "capacity", zero: true };
  const yScale = scale(y, phases.map(({ gib }) => gib), frame.bottom, frame.top);
  const charts = sides.map((side) => {
    const who = !split ? "all" : side[0].engine ? "the engine's" : "the trainer's";
    const chart = axes(frame, { title: `seconds, on ${who} ${side[0].gpus} GPUs` }, xScale, y, yScale);
    for (const phase of side) {
      const { name, start, seconds, gib, others } = phase;
      const x = xScale.at(start);
      const box = (from, to, opacity) => svg("rect", { x, y: yScale.at(to), opacity, fill: colour(phases.indexOf(phase)),
        width: Math.max(1, xScale.at(start + seconds) - x - 1), height: yScale.at(from) - yScale.at(to) },
      svg("title", {}, `${name}: ${brief(seconds)} s, ${brief(gib)} GiB, of which ${brief(others)} wait`));
      chart.append(box(0, others, 0.45), box(others, gib, 1));
    }
    return chart;
  });
  const key = phases.map(({ name, gib }, i) => [`${name}, ${gib.toFixed(1)} GiB`, colour(i)]);
  return [...charts, legend(key), html("p", { class: "quiet" }, "The pale part is held by the models that wait.")];
}

const CANVAS_WIDTH = 1200;

function canvasOf(height) {
  const canvas = html("canvas", { width: 2 * CANVAS_WIDTH, height: Math.ceil(2 * height) });
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  pen.font = "11px system-ui, sans-serif";
  return [canvas, pen];
}

function timelineChart({ seconds, ticks, stages, ending }) {
  const left = 64;
  const pitch = Math.min(24, 380 / stages.length);
  const [canvas, pen] = canvasOf(pitch * stages.length + 20);
  const at = (tick) => left + (CANVAS_WIDTH - left - 14) * tick / ticks;
  const [forward, backward, weights, steady, end, quiet] = ["--c0", "--c1", "--c3", "--c7", "--c2", "--quiet"].map(resolved);
  const box = (stage, from, to, paint) => {
    const width = at(to) - at(from);
    pen.fillStyle = paint;
    pen.fillRect(at(from), stage * pitch, width > 4 ? width - 0.5 : width, pitch * 0.85);
  };
  stages.forEach((flat, stage) => {
    for (let i = 0, now = 0; i < flat.length; i += 3) {
      const [gap, length, kind] = flat.slice(i, i + 3);
      pen.globalAlpha = kind > 0 && kind & 2 ? 0.6 : 1;
      box(stage, now + gap, now += gap + length, kind === -2 ? weights : kind < 0 ? steady : kind & 1 ? backward : forward);
    }
    pen.globalAlpha = 1;
    box(stage, ending[0][1], ticks, end);
    pen.fillStyle = quiet;
    if (stage % Math.ceil(12 / pitch) === 0) pen.fillText(`stage ${stage}`, 0, stage * pitch + Math.max(9, pitch * 0.6));
  });
  pen.textAlign = "center";
  for (const time of roundSteps(0, seconds)) pen.fillText(`${brief(time)} s`, at(time / seconds * ticks), pitch * stages.length + 14);
  const key = [["forward", colour(0)], ["backward", colour(1)], [ending.map(([name]) => name).join(", "), colour(2)]];
  if (stages.some((flat) => flat.includes(-2))) key.splice(2, 0, ["weight gradient", colour(3)]);
  if (stages.some((flat) => flat.includes(-1))) key.push(["too many passes to draw", colour(7)]);
  return [canvas, legend(key)];
}

const MOST_DRAWN_RANKS = 4096;

// A group is known by its first rank.
const groupOf = (rank, sides) => rank - sum(sides.map(([size, stride]) => Math.floor(rank / stride) % size * stride));

function ranksChart(gpus, perNode, { sides }) {
  const drawn = Math.min(gpus, MOST_DRAWN_RANKS);
  const cell = Math.min(drawn > 1024 ? 8 : drawn > 256 ? 12 : 16, CANVAS_WIDTH / (perNode + 1));
  const nodeWidth = (perNode + 1) * cell;
  const across = Math.max(1, 2 ** Math.floor(Math.log2(CANVAS_WIDTH / nodeWidth)));
  const [canvas, pen] = canvasOf(Math.ceil(drawn / perNode / across) * 1.4 * cell + 2);
  const numbers = new Map();
  pen.strokeStyle = resolved("--ink");
  for (let rank = 0; rank < drawn; ++rank) {
    const group = groupOf(rank, sides);
    if (!numbers.has(group)) numbers.set(group, numbers.size);
    const node = Math.floor(rank / perNode);
    const place = [1 + node % across * nodeWidth + rank % perNode * cell,
      1 + Math.floor(node / across) * 1.4 * cell, 0.88 * cell, cell];
    pen.fillStyle = `hsl(${215 + 137.5 * numbers.get(group)}, 55%, 58%)`;
    pen.fillRect(...place);
    if (group === 0) pen.strokeRect(...place);
  }
  return canvas;
}
