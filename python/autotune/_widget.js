// The controls, above a frame that holds the report's page.

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Each returns its nodes, and a function that shows a value in them.
function menu({ label, options }, set) {
  const select = element("select", { ariaLabel: label, onchange: () => set(select.value) },
    ...options.map((name) => element("option", { value: name }, name)));
  return [[select], (value) => { select.value = value; }];
}

function slider({ label, steps }, set) {
  const range = element("input", { type: "range", min: 0, max: steps.length - 1, ariaLabel: `${label} slider`,
    oninput: () => set(steps[range.value]) });
  const number = element("input", { type: "number", min: 1, ariaLabel: label,
    oninput: () => { if (number.value) set(number.valueAsNumber); } });
  return [[range, number], (value) => {
    range.value = Math.max(0, steps.findLastIndex((step) => step <= value));
    number.value = value;
  }];
}

function control(model, description) {
  const { key, label, options } = description;
  const [nodes, display] = (options ? menu : slider)(description, (value) => {
    model.set("settings", { ...model.get("settings"), [key]: value });
    model.save_changes();
  });
  for (const node of nodes) node.dataset.lmSuppressShortcuts = "";  // JupyterLab would take the arrow keys
  follow(model, "settings", (settings) => display(settings[key]));
  return element("div", {}, element("span", {}, label), ...nodes);
}

function follow(model, name, use) {
  model.on(`change:${name}`, () => use(model.get(name)));
  use(model.get(name));
}

// The first page is loaded. Later ones only hand their data to it, so that nothing flickers.
function report(model) {
  const frame = element("iframe", { title: "The ranked plans" });
  const draw = (page) => {
    if (!page) return;
    if (!frame.srcdoc) frame.srcdoc = page;
    const data = new DOMParser().parseFromString(page, "text/html").getElementById("data");
    frame.contentWindow?.show?.(JSON.parse(data.textContent));
  };
  frame.onload = () => {
    const { documentElement, body } = frame.contentDocument;
    const fit = () => { frame.style.height = `${documentElement.offsetHeight + 2}px`; };
    new ResizeObserver(() => requestAnimationFrame(fit)).observe(body);
    draw(model.get("_page"));
  };
  follow(model, "_page", draw);
  return frame;
}

function render({ model, el }) {
  const status = element("p", { role: "status" });
  const update = () => {
    const error = !model.get("_busy") && model.get("_error");
    status.textContent = model.get("_busy") ? "Searching..." : error || "";
    el.classList.toggle("refused", Boolean(error));
  };
  for (const name of ["_busy", "_error"]) follow(model, name, update);
  el.classList.add("autotune-explorer");
  el.append(element("header", {}, ...model.get("_controls").map((each) => control(model, each))),
    status, report(model));
}

export default { render };
