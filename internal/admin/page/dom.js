// Making elements, and putting them into the document without disturbing the reader.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.filter(Boolean);

// Strings among the children become text, never markup. False ones are left out.
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...present(children));
  return element;
}

export function attributed(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, value);
  }
  return element;
}

// A key tells show which element is which when their order changes.
export const keyed = (key, element) => Object.assign(element, {key});

// Show makes parent's children look like the given ones, and changes no more than
// it must. A browser drops the focus, a selection and a click in progress when
// their node leaves the document, even for a moment. So nodes are updated in
// place, and a node that is in use stays where it is while the others move around it.
export function show(parent, ...children) {
  const wanted = present(children).map((child) => typeof child === "string" ? new Text(child) : child);
  const old = identify(parent.childNodes);
  const nodes = [...identify(wanted)].map(([id, node]) => {
    const existing = old.get(id);
    old.delete(id);
    return existing ? update(existing, node) : node;
  });
  for (const gone of old.values()) gone.remove();

  let next = parent.firstChild;
  for (const node of nodes) {
    if (node !== next && node.parentNode === parent && inUse(node)) {
      while (next !== node) {
        next = next.nextSibling;
        next.previousSibling.remove(); // its own turn puts it back
      }
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// A node with no key is known by its place among those of its kind.
function identify(nodes) {
  const seen = {};
  return new Map([...nodes].map((node) => {
    const kind = node.nodeName;
    return [node.key === undefined ? `${kind} ${seen[kind] = (seen[kind] ?? 0) + 1}` : `${kind}=${node.key}`, node];
  }));
}

function inUse(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || node.contains(selection.anchorNode) || node.contains(selection.focusNode);
}

function update(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return node;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const {name, value} of model.attributes) {
    if (node.getAttribute(name) === value) continue;
    // The content security policy forbids the style attribute, but not the style object.
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  show(node, ...model.childNodes);
  return node;
}

let pressed = Promise.resolve();

// Released waits while a button is down, so that no row moves away between the
// two halves of a click. It waits two seconds at most, since a release can go unseen.
export const released = () => pressed;

addEventListener("pointerdown", () => {
  pressed = new Promise((resolve) => {
    addEventListener("pointerup", () => setTimeout(resolve), {once: true});
    setTimeout(resolve, 2000);
  });
});
