// What both parts of the page need. The door joins the three scripts into one module.

const byId = (id) => document.getElementById(id);
// Not the document's own URL, which may have a login in it that `fetch` would refuse.
const BASE = new URL(".", location.origin + location.pathname).href;

/** Make an element. Strings among its children become text, and empty children are left out. */
function make(tagAndClasses, attributes, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) setAttribute(element, name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value; // the only way that the page's policy allows
  else element.setAttribute(name, value);
}

/** Give `parent` these children. What is already there stays, and so do the focus and the selection. */
function show(parent, ...children) {
  const wanted = [...make("div", {}, ...children).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) update(old, node);
  });
}

function update(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) setAttribute(old, name, value);
  show(old, ...node.childNodes);
}

/** Our messages mark names with backticks. */
function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? make("code", {}, part) : part));
}

const joined = (...parts) => parts.filter(Boolean).join(" · ");
const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
const counted = (count, noun) => `${number(count)}\u00a0${noun}${count === 1 ? "" : "s"}`;
const speedOf = (speed) => `${number(speed, speed < 100 ? 1 : 0)}\u00a0tokens/s`;

function duration(seconds) {
  if (seconds >= 120) return `${number(seconds / 60)}\u00a0min`;
  return `${number(seconds, seconds < 0.1 ? 2 : seconds < 10 ? 1 : 0)}\u00a0s`;
}

/** Send a request to the door, and throw what it says if it refuses. */
async function ask(path, options = {}) {
  const headers = { "X-Llamawright-Page": "1", ...options.headers };
  const response = await fetch(BASE + path, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const isTheDoors = !response.headers.has("X-Llamawright-Model");
  if (response.status === 401 && isTheDoors) throw new Error("Your key no longer works. Reload the page to sign in again.");
  throw errorIn(await response.json().catch(() => ({})), `The answer had the status ${response.status}.`);
}

function errorIn(answer, otherwise) {
  const error = answer?.error ?? answer;
  return new Error(typeof error === "string" ? error : String(error?.message ?? otherwise));
}

/** Only the browser throws anything but a plain Error, and its words would mean nothing to the reader. */
const reasonOf = (error) => (error.name === "Error" ? error.message : "The connection to the host was lost.");
