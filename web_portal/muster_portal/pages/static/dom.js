// Building and updating the page. A string only ever becomes a text node or an attribute's value, never markup.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // Through the object model, so that the Content-Security-Policy need allow no inline style.
    if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Give `parent` these children, touching only what differs, so that focus, selection and scrolling survive
 * and a live region announces only news. Siblings are told apart by `data-key`, or else by position.
 * Since an old element may stand in for a new one, listen with `onClick`.
 */
export function show(parent, ...children) {
  const wanted = byIdentity(html("div", {}, children));
  const existing = byIdentity(parent);
  for (const [identity, node] of existing) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, fresh] of wanted) {
    const node = existing.get(identity) ?? fresh;
    if (node !== fresh) update(node, fresh);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const byIdentity = (parent) =>
  new Map([...parent.childNodes].map((node, index) => [`${node.nodeName} ${node.dataset?.key ?? `#${index}`}`, node]));

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node instanceof Text) return void (node.data = fresh.data);
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") node.style.cssText = value;
    else if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  show(node, [...fresh.childNodes]);
}

/** Like `show`, and the section around it is there only while it has content. */
export function showSection(parent, ...children) {
  show(parent, children);
  parent.closest("section").hidden = !parent.hasChildNodes();
}

/** Call `handle` with whichever button inside `parent` is pressed. */
export function onClick(parent, handle) {
  parent.addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (button) handle(button);
  });
}

/** A table from `{title, cell, class}` columns. Those of class `extra` are left out on a phone. */
export function table(columns, rows, key = (row) => row.id) {
  const heads = columns.map((column) => html("th", { scope: "col", class: column.class }, column.title));
  const cells = (row) => columns.map((column) => html("td", { class: column.class }, column.cell(row)));
  const body = rows.map((row) => html("tr", { "data-key": key(row) }, cells(row)));
  return html("table", {}, html("thead", {}, html("tr", {}, heads)), html("tbody", {}, body));
}

export const empty = (title, ...advice) => html("p", { class: "empty" }, html("strong", {}, title), advice);
export const note = (tone, ...children) => html("div", { class: `note ${tone}` }, children);
export const muted = (...children) => html("span", { class: "muted" }, children);
export const aside = (text) => text && html("div", { class: "muted small" }, text);

/** Ask before something that cannot be undone. */
export function confirmed(question, consequence, verb) {
  const dialog = $("confirm");
  show($("question"), question);
  show($("consequence"), consequence);
  show($("agree"), verb);
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

export function debounced(action, delay = 250) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  };
}
