// Updates what is on screen in place, so that a poll disturbs no selection, focus or scroll position.

import { handlers, listen, present } from "./dom.js";

// By text node that is selected, what it will say once it no longer is.
const withheld = new Map();
// In another view the same node may stand for another value, so nothing is withheld there.
let viewOfSelection;

document.addEventListener("selectionchange", () => {
  viewOfSelection = location.hash;
  for (const [node, text] of withheld) setData(node, text);
});

/**
 * Like `fill`, but an element that is there already stays and takes on the new one's attributes and handlers. A
 * handler must therefore use its event's target, not the element that it was made with. Elements are matched by tag,
 * class and `data-key` or else their own heading, and otherwise in order.
 */
export function patch(node, ...children) {
  const asNode = (child) => (child.nodeType ? child : new Text(child));
  patchChildren(node, present(children).map(asNode));
}

/** Whether the reader has selected any of the node's text. */
export function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function patchChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const children = wanted.map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    if (old) adopt(old, fresh);
    return old ?? fresh;
  });
  for (const left of [...spare.values()].flat()) left.remove();
  let next = parent.firstChild;
  for (const child of children) {
    // Moving an element ends its selection and focus, so the others move around it.
    const stays = child === next || (next && isAfter(child, next) && (isSelected(child) || child.contains(document.activeElement)));
    if (stays) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function isAfter(node, other) {
  return node.parentNode === other.parentNode && Boolean(other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING);
}

function identity(node) {
  if (node.nodeType === Node.TEXT_NODE) return "text";
  const first = node.firstElementChild;
  const heading = first?.matches("h2, summary, th[scope=row]") ? first.textContent : "";
  return `${node.tagName}.${node.className} ${node.dataset.key ?? heading}`;
}

function adopt(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) return setData(old, fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a <details> is open is the reader's choice.
    if (name === "open" || old.getAttribute(name) === value) continue;
    // The page's content policy forbids setting it as an attribute.
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.type === "checkbox") old.checked = fresh.checked;
  const given = handlers.get(fresh) ?? {};
  for (const type of Object.keys({ ...handlers.get(old), ...given })) listen(old, type, given[type]);
  patchChildren(old, [...fresh.childNodes]);
}

function setData(node, text) {
  if (node.data !== text && isSelected(node) && location.hash === viewOfSelection) return withheld.set(node, text);
  withheld.delete(node);
  if (node.data !== text) node.data = text;
}
