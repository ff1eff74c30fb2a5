// The page's parts, and the choice of a plan.

const part = (id) => document.getElementById(id);
let data;
let chosen;

function showRanks(view, index) {
  part("ranks").hidden = view.groups.length === 0;
  if (part("ranks").hidden) return;
  const group = view.groups[index];
  const buttons = view.groups.map(({ name, sides }, i) => {
    const button = html("button", { "aria-pressed": i === index }, `${name} ${sides.reduce((n, [size]) => n * size, 1)}`);
    button.onclick = () => showRanks(view, i);
    return button;
  });
  const drawn = view.gpus > MOST_DRAWN_RANKS ? ` These are the first ${brief(MOST_DRAWN_RANKS)} ranks.` : "";
  part("ranks").replaceChildren(html("h3", {}, "Ranks on nodes"), html("div", {}, ...buttons),
    ranksChart(view.gpus, view.gpus_per_node, group),
    html("p", { class: "quiet" }, `A block is a node, and a colour one ${group.name} group; the first is outlined. ` +
      `A group ${group.link === "network" ? "crosses the network" : "stays within NVLink"}.${drawn}`));
}

function snippet([title, text]) {
  const code = html("pre", {}, text);
  const button = html("button", { class: "copy" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: press Ctrl+C";
    }
  };
  return html("section", { class: "card" }, html("h3", {}, title), button, code);
}

function choose(row) {
  const view = data.views[row];
  if (!view) return;
  chosen = row;
  for (const node of document.querySelectorAll("[data-row]")) node.classList.toggle("chosen", node.dataset.row === `${row}`);
  part("job").replaceChildren(...view.job.flatMap(([label, text]) => [html("dt", {}, label), html("dd", {}, text)]));
  part("plan-title").replaceChildren(view.title, html("span", { class: "bad" }, view.fits ? "" : " (does not fit)"));
  part("figures").replaceChildren(...view.figures.map(([figure, label]) =>
    html("div", { class: "card" }, html("strong", {}, figure), html("span", { class: "quiet" }, label))));
  part("verdict").textContent = view.verdict;
  part("phases").hidden = view.phases.length === 0;
  if (view.phases.length) {
    part("phases").replaceChildren(html("h3", {}, "The step's phases, each as high as its memory"),
      ...phaseCharts(view.phases, view.memory.limit), html("p", {}, view.bound));
  }
  part("memory").replaceChildren(html("h3", {}, view.memory.title), ...stackedBars(view.memory));
  part("time").hidden = view.time.parts.length === 0;
  part("time").replaceChildren(html("h3", {}, view.time.title), causeBars(view.time));
  part("timeline").hidden = !view.timeline;
  if (view.timeline) {
    part("timeline").replaceChildren(html("h3", {}, "The pipeline's timeline"), ...timelineChart(view.timeline));
  }
  showRanks(view, 0);
  part("snippets").replaceChildren(...view.snippets.map(snippet));
  part("notes").replaceChildren(...view.notes.map((note) => html("li", {}, note)));
}

function tableRow(cells, row) {
  const line = html("tr", {}, ...cells.map((text, i) => html("td", { class: data.columns[i][1] ? "left" : "" }, text)));
  if (!data.views[row]) return fill(line, { class: "quiet" }, []);
  line.onclick = () => choose(row);
  line.onkeydown = (event) => { if (event.key === "Enter") choose(row); };
  return fill(line, { "data-row": row, tabindex: 0 }, []);
}

// The notebook's widget calls this again for each new result.
function show(result) {
  data = result;
  chosen = data.chosen;
  document.title = part("title").textContent = data.title;
  part("summary").replaceChildren(...data.summary.map((sentence) => html("p", {}, sentence)));
  part("overview").classList.toggle("beside", data.plots.length === 1);
  part("plots").replaceChildren(...data.plots.filter((plot) => plot.marks.length).map((plot) => scatter(plot, choose)));
  part("plans").replaceChildren(
    html("thead", {}, html("tr", {}, ...data.columns.map(([name, left]) => html("th", { class: left ? "left" : "" }, name)))),
    html("tbody", {}, ...data.rows.map(tableRow)));
  const views = Object.keys(data.views).length;
  part("cut").textContent = data.all_rows === 1 ? "" :
    views === data.all_rows ? "Choose a row or a point to see its plan." :
    `Of ${brief(data.all_rows)} rows, ${brief(data.rows.length)} are listed, and the ${views} that are not grey can be chosen.`;
  part("plan").hidden = !data.views[chosen];
  choose(chosen);
}

show(JSON.parse(part("data").textContent));
matchMedia("(prefers-color-scheme: dark)").onchange = () => choose(chosen);
