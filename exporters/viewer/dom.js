// Building elements. Strings only ever become text nodes, never markup.

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return withChildren(element, children);
}

/** Children may be nested in arrays; those that are false, empty or missing are left out. */
function withChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const span = (kind, ...children) => html("span", { class: kind }, children);

const button = (kind, action, ...children) =>
  html("button", { class: kind, onclick: action }, children);

/** Makes part of a picture work as a button does. */
function pressable(element, label, action) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action();
  };
  const attributes = { tabindex: 0, role: "button", "aria-label": label };
  return filled(element, { ...attributes, onclick: action, onkeydown }, [...element.childNodes]);
}
