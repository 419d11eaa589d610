// What is shown and selected, and the actions that change it.
//
// The view says which pictures are on the screen. All else is in `state`, which no change of view
// touches. It is replaced whole, so going back is taking the one before.

const VIEWS = ["recorded", "optimised", "both", "schedule"];

const firstTab = data.findings.some(isFault) || !totalSeconds ? TABS.findings : TABS.time;
/** `list` is from lists.js, `entry` the key of its current entry, and `subject` what is selected:
 * `{ops, remark}` or `{arrays}`. `tab` is the list to return to from a search or a path. */
let state = { tab: firstTab, list: firstTab, entry: null, subject: null };
const history = [];
/** The list as it stands in the panel. */
let listing = {};

const actions = {
  subject: select,
  arrays: follow,
  card: (card) => select({ ops: [mostTelling(card.ops)] }),
  onPath: (arrays, subject) => go({ list: pathList(arrays), entry: subject.ops[0], subject }),
};
const panes = programs.map((program) => new Pane($(`#${program.name}`), program, actions));
const schedule = new Schedule($("#schedule"), (op) => select({ ops: [op] }));

const shownPanes = () => panes.filter((pane) => pane.visible);
const shownProgram = () => (document.body.dataset.view === "optimised" && optimised) || recorded;

/** The op that the details are about: the subject's first, in the program on the screen. */
function selectedOp() {
  const ops = state.subject?.ops ?? [];
  const seen = shownPanes().length === 1 ? within(shownProgram(), ops) : [];
  return seen[0] ?? ops[0];
}

function go(change, { remember = true } = {}) {
  if (remember) history.push(state);
  state = { ...state, ...change };
  render();
  if (change.subject) showSubject();
}

function back() {
  if (history.length) go(history.pop(), { remember: false });
}

/** If the list has an entry about the op, that becomes the current one. */
function select(subject) {
  const own = new Set(programs.flatMap((program) => within(program, subject.ops)));
  const about = listing.entries.filter((entry) => entry.subject.ops?.some((op) => own.has(op)));
  const entry = about.find(({ key }) => key === state.entry) ?? about[0];
  go({ subject, ...(entry && { entry: entry.key }) });
}

/** Of a card's ops: one with a fault, or one that the list is about, or the first. */
function mostTelling(ops) {
  const faulty = (op) => remarksOn(op).some((remark) => isFault(remark) && shows(op, remark));
  const lit = new Set(within(ops[0].program, listing.lit?.ops ?? []));
  const candidates = ops.some((op) => lit.has(op)) ? ops.filter((op) => lit.has(op)) : ops;
  return candidates.find(faulty) ?? candidates[0];
}

function follow(arrays) {
  const from = selectedOp() ?? state.subject?.from;
  go({ list: pathList(arrays), entry: null, subject: { arrays, from } });
}

function followNextArray() {
  const arrays = named((selectedOp() ?? state.subject?.from)?.arrays ?? data.arrays);
  const next = arrays[(arrays.indexOf(state.subject?.arrays?.[0]) + 1) % arrays.length];
  if (next) follow([next]);
}

function search(query) {
  const list = query ? searchList(query) : state.tab;
  go({ list, entry: null, subject: null }, { remember: !state.list.query || !!state.subject });
  for (const pane of shownPanes()) pane.glanceAt(within(pane.program, listing.lit?.ops ?? []));
}

/** In a narrow window the details take the list's place, so they must give way. */
function showTab(tab) {
  go({ tab, list: tab, entry: null, ...(!$("#list").offsetHeight && { subject: null }) });
}

const openEntry = ({ key, subject }) => go({ entry: key, subject });

function indexOf(key) {
  const keys = key?.counterparts ? within(listing.program, [key]) : [key];
  return listing.entries.findIndex((entry) => keys.includes(entry.key));
}

/** From nowhere, a step forwards leads to the first and one backwards to the last. */
const stepped = (items, at, by) => items.at(at < 0 ? Math.min(by, 0) : (at + by) % items.length);

function stepInList(by) {
  if (listing.entries.length) openEntry(stepped(listing.entries, indexOf(state.entry), by));
}

function stepInProgram(by) {
  const op = selectedOp();
  const { ops } = op?.program ?? shownProgram();
  if (ops.length) select({ ops: [stepped(ops, op?.index ?? -1, by)] });
}

function nextFinding() {
  if (state.list !== TABS.findings) showTab(TABS.findings);
  stepInList(1);
}

const closeDetails = () => go({ subject: null });
const closeList = () =>
  go({ list: state.tab, entry: null, ...(state.subject?.arrays && { subject: null }) });

/** Closes the details, and the next time the search or the path. */
function dismiss() {
  const isOwnPath = state.subject?.arrays && state.subject.arrays === state.list.arrays;
  if (state.subject && !isOwnPath) closeDetails();
  else if (state.list !== state.tab) closeList();
}

function showView(view) {
  document.body.dataset.view = view;
  for (const each of $$("[data-show]")) each.ariaPressed = each.dataset.show === view;
  const idle = !state.subject && state.list === firstTab && !data.findings.some(isFault);
  if (isComparing() && idle) state = { ...state, tab: TABS.changes, list: TABS.changes };
  render();
  showSubject();
}

const isComparing = () => ["optimised", "both"].includes(document.body.dataset.view);

function showSubject() {
  const { ops = [], arrays } = state.subject ?? {};
  schedule.revealSelection();
  for (const pane of shownPanes()) {
    pane.show(arrays ? pathOf(arrays, pane.program).ops : within(pane.program, ops).slice(0, 1));
  }
}

function render() {
  const { list, subject } = state;
  const program = shownProgram();
  if (listing.list !== list || listing.program !== program) renderList(list, program);
  renderDetails(subject, program);
  renderStepper();
  const { ops = [], remark, arrays } = subject ?? {};
  for (const pane of panes) {
    const own = within(pane.program, ops);
    const lit = arrays ? pathOf(arrays, pane.program) : listing.lit;
    pane.mark({
      selected: own.slice(0, 1),
      related: [...own, ...within(pane.program, remark?.causes ?? [])],
      lit: lit && { ...lit, ops: within(pane.program, lit.ops) },
      comparing: isComparing() || list === TABS.changes,
    });
    pane.refresh();
  }
  schedule.mark(ops.length ? ops : arrays ? pathOf(arrays, program).ops : (listing.lit?.ops ?? []));
}

function renderList(list, program) {
  const contents = list(program);
  const hadFocus = $("#list").contains(document.activeElement);
  listing = { ...contents, list, program, rows: new Rows(contents.entries, openEntry) };
  withChildren($("#list"), contents.preface, listing.rows.element).scrollTop = 0;
  if (hadFocus) listing.rows.focus(0);
  $("#caption").textContent = $("#caption").title = contents.caption;
  $("#close-list").hidden = list === state.tab;
  for (const each of $$("[data-tab]")) each.ariaPressed = TABS[each.dataset.tab] === list;
  if (document.activeElement !== $("#search")) $("#search").value = list.query ?? "";
}

function renderStepper() {
  const [at, count] = [indexOf(state.entry), listing.entries.length];
  listing.rows.setCurrent(at);
  $("#position").textContent = at < 0 ? "" : `${number(at + 1)} of ${number(count)}`;
  $("#back").disabled = !history.length;
  $("#previous").disabled = $("#next").disabled = !count;
}

function renderDetails(subject, program) {
  const details = $("#details");
  const hadFocus = details.contains(document.activeElement);
  const op = selectedOp();
  const { arrays, remark } = subject ?? {};
  const path = arrays && arrays !== state.list.arrays && pathOf(arrays, program).ops;
  const close = { class: "close", "aria-label": "Close the details", onclick: closeDetails };
  withChildren(
    details,
    subject && html("button", close, "×"),
    op && opDetails(op, remark, program, actions),
    !op && remark && remarkDetails(remark, actions),
    arrays && arrayDetails(arrays, path, actions),
  );
  details.scrollTop = 0;
  details.classList.toggle("tall", !!(op || path));
  if (hadFocus) (subject ? details : $("#list")).focus();
}
