// Builds elements. Strings always become text nodes, never markup.

/** By element, the handlers that `el` was given. `patch` gives an element that it keeps the new ones. */
export const handlers = new WeakMap();

/** `el("a.button", { href }, "Open")`. A property is set as one; a name with a dash, or `role`, as an attribute. */
export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) listen(node, name.slice(2), value);
    else if (name.includes("-") || name === "role") node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...present(children));
  return node;
}

/** As a property, a handler that happens to return false would cancel the event. */
export function listen(node, type, handler) {
  if (!handlers.has(node)) handlers.set(node, {});
  const byType = handlers.get(node);
  if (!(type in byType)) node.addEventListener(type, (event) => byType[type]?.call(node, event));
  byType[type] = handler;
}

/** Replaces the children. The keyboard's focus goes back to the element with the same `data-focus`. */
export function fill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.focus;
  node.replaceChildren(...present(children));
  if (focused) node.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

/** A test of whether its arguments differ from last time's, so that polling does not disturb a reader. */
export function changeDetector() {
  let last;
  return (...values) => last !== (last = JSON.stringify(values));
}

export function button(label, onclick, properties = {}) {
  return el("button", { type: "button", onclick, ...properties }, label);
}

/** `choices` are pairs of a value and its label. */
export function setOptions(select, choices, value) {
  const held = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(held) !== JSON.stringify(choices)) {
    fill(select, choices.map(([choice, label]) => el("option", { value: choice }, label)));
  }
  if (select.value !== value) select.value = value;
}

/** Leaves alone what somebody is typing. */
export function setValue(input, value) {
  if (input.dataset.shown !== value) input.value = input.dataset.shown = value;
}

export function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}
