// What is shown and selected, and the keys and buttons that change it.

const data = JSON.parse($("#data").textContent);
const VIEWS = ["recorded", "optimised", "both", "schedule"];
const PAN_STEP = 60;

const panes = {};
/** The pane that keys and the panel act on, its selected op, and the last array and finding. */
const state = { pane: null, op: null, array: null, finding: -1 };

const panel = new Panel(data, { op: selectOp, array: follow, remark: openRemark, clear });

function shownPanes() {
  return Object.values(panes).filter((pane) => pane.section.offsetParent);
}

function show(view) {
  document.body.dataset.view = view;
  for (const button of document.querySelectorAll("[data-show]")) {
    button.setAttribute("aria-pressed", button.dataset.show === view);
  }
  for (const name of ["recorded", "optimised"]) {
    const section = $(`#${name}`);
    if (!data[name] || panes[name] || !section.offsetParent) continue;
    panes[name] = new Pane(section, data[name], data.arrays, {
      card: inPane(selectCard),
      array: inPane(follow),
    });
    section.addEventListener("pointerdown", () => activate(panes[name]));
  }
  const comparing = view === "both" || view === "optimised";
  panes.recorded.mark(
    [...(data.findings ?? []), ...((comparing && data.changes) || [])].filter(
      (remark) => !comparing || remark.severity !== "note",
    ),
  );
  for (const pane of shownPanes()) pane.fit(true);
  if (!shownPanes().includes(state.pane)) activate(shownPanes()[0] ?? state.pane);
  panel.showOverview(comparing);
}

function activate(pane) {
  if (pane === state.pane) return;
  state.pane = pane;
  clear();
}

function inPane(action) {
  return (pane, index) => {
    activate(pane);
    action(index);
  };
}

function clear() {
  Object.assign(state, { op: null, array: null });
  for (const pane of Object.values(panes)) {
    pane.select(null);
    pane.spotlight();
  }
  panel.clear();
}

function selectOp(index) {
  const { pane } = state;
  if (!pane.section.offsetParent) show(pane.section.id);
  clear();
  state.op = index;
  pane.select(pane.view.ops[index].card);
  panel.showOp(pane.view, index);
}

function selectCard(index) {
  const { pane } = state;
  const { ops, title } = pane.view.cards[index];
  if (ops.length === 1) return selectOp(ops[0]);
  if (!ops.length) return follow(pane.view.links.find((link) => link.tail === index).arrays[0]);
  clear();
  pane.select(index);
  panel.showOps(pane.view, title, ops);
}

const opsWhere = (view, test) => view.ops.flatMap((op, index) => (test(op) ? [index] : []));
const cardsOf = (view, ops) => new Set(ops.map((index) => view.ops[index].card));

/** Lights up an array on both sides, and under every name that swaps give its buffers. */
function follow(array) {
  const { op } = state;
  clear();
  Object.assign(state, { op, array });
  const names = new Set([array, ...(data.arrays[array].partners ?? [])]);
  const touches = ({ arrays }) => arrays.some((each) => names.has(each));
  for (const pane of Object.values(panes)) {
    const cards = cardsOf(pane.view, opsWhere(pane.view, touches));
    for (const { tail, head } of pane.view.links.filter(touches)) cards.add(tail).add(head);
    pane.spotlight(
      (card) => cards.has(card),
      (link) => touches(pane.view.links[link]),
    );
  }
  panel.showArray(state.pane.view, array, opsWhere(state.pane.view, touches));
}

function followNextArray() {
  const ofOp = state.pane.view.ops[state.op]?.arrays ?? data.arrays.keys();
  const arrays = [...new Set(ofOp)].filter((array) => !data.arrays[array].list);
  if (arrays.length) follow(arrays[(arrays.indexOf(state.array) + 1) % arrays.length]);
}

function openRemark(remark) {
  activate(panes.recorded);
  if (remark.ops.length) return selectOp(remark.ops[0]);
  clear();
  panel.showRemark(remark);
}

function openNextFinding() {
  if (!data.findings?.length) return;
  state.finding = (state.finding + 1) % data.findings.length;
  openRemark(data.findings[state.finding]);
}

/** Lists and lights up the ops that mention every word. */
function search() {
  clear();
  const words = $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return [];
  const matches = (op) => {
    const arrays = op.arrays.map((array) => data.arrays[array].name);
    const said = [op.label, op.kind, op.side, op.site?.[0], op.site?.[1], ...arrays];
    const text = said.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  for (const pane of Object.values(panes)) {
    const cards = cardsOf(pane.view, opsWhere(pane.view, matches));
    pane.spotlight(
      (card) => cards.has(card),
      () => false,
    );
  }
  const found = opsWhere(state.pane.view, matches);
  panel.showOps(state.pane.view, "Search", found);
  return found;
}

function step(by) {
  const count = state.pane.view.ops.length;
  if (count) selectOp(((state.op ?? (by > 0 ? -1 : 0)) + by + count) % count);
}

/** Folds the selected op's innermost loop, or unfolds what hides it. With no such loop, all. */
function toggleLoop() {
  const { pane, op } = state;
  const around = op == null ? [] : pane.loopsAround(pane.view.ops[op].card);
  const folded = around.filter((loop) => loop.folded);
  if (!around.length) toggleAllLoops();
  else pane.fold(folded.length ? folded : around.slice(-1), !folded.length);
}

function toggleAllLoops() {
  const folded = shownPanes().some((pane) => pane.loops.some((loop) => loop.folded));
  for (const pane of shownPanes()) pane.fold(pane.loops, !folded);
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

const inShownPanes = (action) => () => shownPanes().forEach(action);
const pan = (right, down) =>
  inShownPanes(({ camera }) => camera.pan(right * PAN_STEP, down * PAN_STEP));
const zoom = (factor) => inShownPanes(({ camera }) => camera.zoom(factor));

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  a: followNextArray,
  n: openNextFinding,
  f: toggleLoop,
  F: toggleAllLoops,
  t: () => setTheme(document.documentElement.dataset.theme !== "dark"),
  "/": () => $("#search").select(),
  "?": () => $("#keys").showModal(),
  "+": zoom(1.25),
  "=": zoom(1.25),
  "-": zoom(0.8),
  0: inShownPanes((pane) => pane.fit(false)),
  ArrowLeft: pan(1, 0),
  ArrowRight: pan(-1, 0),
  ArrowUp: pan(0, 1),
  ArrowDown: pan(0, -1),
  Escape: clear,
  ...Object.fromEntries(VIEWS.map((view, index) => [index + 1, () => show(view)])),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || $("#keys").open) return;
  if (target === $("#search")) {
    if (key === "Escape") target.value = "";
    else if (key !== "Enter") return;
    const [first] = search();
    if (first != null) selectOp(first);
    target.blur();
  } else if (KEYS[key] && !(key.startsWith("Arrow") && target.closest("aside, #schedule"))) {
    event.preventDefault();
    KEYS[key]();
  }
});

$("#search").addEventListener("input", search);
$("#theme").addEventListener("click", KEYS.t);
$("#help").addEventListener("click", KEYS["?"]);
for (const button of document.querySelectorAll("[data-show], [data-key]")) {
  const { show: view, key } = button.dataset;
  button.addEventListener("click", view ? () => show(view) : KEYS[key]);
}
if (!data.optimised) {
  const why = data.refused.optimised ?? "The optimiser finds nothing to remove or to move.";
  $("#optimised").append(html("p", { class: "notice" }, why));
}

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
darkScheme.addEventListener("change", ({ matches }) => setTheme(matches));
setTheme(darkScheme.matches);
show("recorded");
addEventListener(
  "resize",
  inShownPanes((pane) => pane.fit(true)),
);
