// Shows each CallTree of profiler/call_tree.py in d3-flame-graph.
"use strict";

const percent = (share) => `${(100 * share).toFixed(1)}%`;

// The viewer's nodes. With `ownOnly`, a library's frames are left out and what they call moves up.
function frames(tree, ownOnly) {
  const [, , weights, baselines] = tree.root;
  function add(parent, [index, line, weight, baseline, children]) {
    const { name, file, own } = tree.functions[index];
    let node = parent;
    if (own || !file || !ownOnly) {
      const key = baselines ? index : `${index}:${line}`;
      if (!parent.known.has(key)) {
        const label = file ? `${name} (${file.split("/").pop()}:${line})` : name;
        const fresh = { name: label, file, line, own, weight: 0, baseline: 0, children: [], known: new Map() };
        parent.known.set(key, fresh);
        parent.children.push(fresh);
      }
      node = parent.known.get(key);
      node.weight += weight;
      node.baseline += baseline;
      [node.before, node.after] = [node.baseline / (baselines || 1), node.weight / (weights || 1)];
      // Both shares together, so that a frame which only the baseline has is still drawn.
      node.value = node.before + node.after;
    }
    for (const child of children) add(node, child);
  }
  const top = { children: [], known: new Map() };
  add(top, tree.root);
  const [root] = top.children;
  // What never reached the user's code, such as idle threads, would only take up room.
  if (ownOnly && root.children.length) root.value = d3.sum(root.children, (child) => child.value);
  return root;
}

function figures(tree, weight, baseline) {
  const [, , weights, baselines] = tree.root;
  const samples = (count) => `${Math.round(count).toLocaleString("en")} sample${Math.round(count) === 1 ? "" : "s"}`;
  const side = (part, all) => `${percent(part / all)}, ${tree.unit === "samples" ? samples(part) : `${part.toFixed(3)} s`}`;
  return baselines ? `baseline ${side(baseline, baselines)}; candidate ${side(weight, weights)}` : side(weight, weights);
}

function fill({ data, highlight }, differential) {
  if (highlight) return "var(--found)";
  if (!differential) return data.own ? "var(--own)" : "var(--library)";
  const change = Math.abs(data.after - data.before) / data.value;
  return `color-mix(in srgb, var(${data.after > data.before ? "--more" : "--less"}) ${percent(change)}, var(--library))`;
}

function view(box) {
  const [search, ownOnly, reset, status, holder] = ["[type=search]", "[type=checkbox]", "button", "output", ".frames"].map(
    (selector) => box.querySelector(selector),
  );
  const tree = dataIn(holder);
  const matches = ({ data }, term) => term && `${data.name} ${data.file}`.toLowerCase().includes(term.toLowerCase());
  const describe = ({ data }) => `${data.name}: ${figures(tree, data.weight, data.baseline)}`;
  let [chart, found] = [null, ""];

  function summarise(nodes) {
    const outermost = nodes.filter((node) => !node.ancestors().slice(1).some((each) => each.highlight));
    const [weight, baseline] = ["weight", "baseline"].map((side) => d3.sum(outermost, (node) => node.data[side]));
    const count = nodes.length === 1 ? "1 frame matches" : `${nodes.length} frames match`;
    found = !search.value ? "" : nodes.length ? `${count}: ${figures(tree, weight, baseline)}` : "No frame matches.";
    status.textContent = found;
  }

  // The viewer colours by attribute, where a variable cannot stand, and gives a frame no class of ours.
  function paint() {
    const drawn = d3.select(holder).selectAll("g.frame");
    drawn.attr("data-own", ({ data }) => (data.own ? "" : null)).attr("data-found", (node) => (node.highlight ? "" : null));
    drawn.select("rect").style("fill", (node) => fill(node, tree.root[3] > 0));
  }

  function find() {
    chart.search(search.value);
    paint();
  }

  function draw() {
    chart?.destroy();
    chart = flamegraph.default().width(holder.clientWidth).inverted(true).cellHeight(19).minFrameSize(1);
    chart.transitionDuration(0).resetHeightOnZoom(true).setLabelHandler(describe);
    chart.setSearchMatch(matches).setSearchHandler(summarise);
    chart.setDetailsHandler(() => (status.textContent = found));
    chart.onHover((node) => (status.textContent = `${describe(node)}\n${node.data.file}`));
    chart.onClick((node) => {
      reset.disabled = !node.parent;
      paint();
    });
    d3.select(holder).datum(frames(tree, ownOnly.checked)).call(chart);
    reset.disabled = true;
    find();
  }

  onWidth(holder, draw);
  ownOnly.addEventListener("change", draw);
  search.addEventListener("input", find);
  reset.addEventListener("click", () => chart.resetZoom());
}

document.querySelectorAll(".flame").forEach(view);
