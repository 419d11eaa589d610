// The keys, the buttons and the fixed parts of the page; and its start.

const SCROLL_STEP = 60;
const THEME_KEY = "graphdh-theme";

const inShownPanes = (action) => () => shownPanes().forEach(action);
const zoom = (factor) => inShownPanes((pane) => pane.zoom(factor));
const pan = (right, down) =>
  inShownPanes(({ camera }) => camera.port.scrollBy(right * SCROLL_STEP, down * SCROLL_STEP));

/** Turns a page of the details, or of the picture if there are none. */
const turnPage = (by) => () => {
  const ports = state.subject ? [$("#details")] : shownPanes().map((pane) => pane.camera.port);
  for (const port of ports) port.scrollBy(0, 0.85 * by * port.clientHeight);
};

function toggleSection() {
  const toggled = shownPanes().map((pane) => pane.toggleAroundSelection());
  if (!toggled.includes(true)) toggleAllSections();
}

function toggleAllSections() {
  const isOpen = ({ outline }) =>
    outline.root.parts.some((part) => isSection(part) && !part.folded);
  const fold = shownPanes().some(isOpen);
  for (const pane of shownPanes()) pane.foldAll(fold);
}

/** Storage is refused in some frames and private windows; the theme then lasts until a reload. */
function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const chosen = withStorage((storage) => storage.getItem(THEME_KEY));
  document.documentElement.dataset.theme = chosen ?? (systemIsDark.matches ? "dark" : "light");
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, dataset.theme));
}

const KEYS = {
  j: () => stepInProgram(1),
  k: () => stepInProgram(-1),
  n: () => stepInList(1),
  p: () => stepInList(-1),
  b: back,
  Backspace: back,
  e: nextFinding,
  a: followNextArray,
  l: () => listing.rows.focus(indexOf(state.entry)),
  d: () => $("#details").focus(),
  f: toggleSection,
  F: toggleAllSections,
  t: toggleTheme,
  "/": () => $("#search").select(),
  "?": () => $("#help").showModal(),
  "+": zoom(1.25),
  "=": zoom(1.25),
  "-": zoom(0.8),
  0: inShownPanes(({ camera }) => camera.fit()),
  ArrowLeft: pan(-1, 0),
  ArrowRight: pan(1, 0),
  ArrowUp: pan(0, -1),
  ArrowDown: pan(0, 1),
  PageUp: turnPage(-1),
  PageDown: turnPage(1),
  Escape: dismiss,
  ...Object.fromEntries(VIEWS.map((view, index) => [index + 1, () => showView(view)])),
};

function onSearchKey(event) {
  const { key, shiftKey, target } = event;
  const toResults = ["Enter", "ArrowDown", "Tab"].includes(key) && !shiftKey;
  if (key === "Escape") {
    target.value = "";
    target.blur();
    if (state.list.query) closeList();
  } else if (toResults && state.list.query && listing.entries.length) {
    event.preventDefault();
    listing.rows.focus(0);
    if (key === "Enter") openEntry(listing.entries[0]);
  }
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || $("#help").open) return;
  if (target === $("#search")) return onSearchKey(event);
  const scrollsItself = key.startsWith("Arrow") && target.closest("#list, #details, #schedule");
  if (!KEYS[key] || scrollsItself) return;
  event.preventDefault();
  KEYS[key]();
}

function swatch(look) {
  const box = { x: 1, y: 1, width: 16, height: 10 };
  const shape = outlineOf(box, { ...paint(look), rx: look.rounded ? 5 : 2 });
  return span("swatch", svg("svg", { width: 18, height: 12 }, shape), look.meaning);
}

function fillFixedParts() {
  const looks = grouped(data.looks, (look) => look.meaning).map(([look]) => look);
  withChildren(
    $("#legend"),
    looks
      .filter((look) => look.meaning)
      .sort((a, b) => a.meaning.localeCompare(b.meaning))
      .map(swatch),
  );
  for (const name of ["findings", "changes"]) {
    const { length } = data[name];
    if (length)
      $(`[data-tab="${name}"]`).append(span(`count ${data[name][0].severity}`, number(length)));
  }
  for (const { name, summary } of programs) $(`#${name} .summary`).textContent = summary;
  const faults = data.findings.filter(isFault);
  const words = `Optimising cures no fault. The script still has ${severitiesOf(faults)}.`;
  const banner = faults.length && button(`banner ${faults[0].severity}`, nextFinding, words);
  const why = !optimised && notice(data.refused.optimised ?? NOTHING_TO_OPTIMISE);
  $("#optimised .port").before(...[why || banner].filter(Boolean));
}

addEventListener("keydown", onKey);
$("#search").addEventListener("input", ({ target }) => search(target.value.trim()));
$("#close-list").addEventListener("click", closeList);
for (const each of $$("[data-key]")) each.onclick = KEYS[each.dataset.key];
for (const each of $$("[data-show]")) each.onclick = () => showView(each.dataset.show);
for (const each of $$("[data-tab]")) each.onclick = () => showTab(TABS[each.dataset.tab]);
for (const each of $$("[data-fold]")) {
  each.onclick = inShownPanes((pane) => pane.foldAll(each.dataset.fold === "true"));
}
systemIsDark.addEventListener("change", applyTheme);

applyTheme();
fillFixedParts();
showView("recorded");
panes[0].show(data.findings.find(isFault)?.ops.slice(0, 1) ?? []);
