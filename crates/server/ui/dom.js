// Builds elements. Strings only ever become text nodes, so nothing in a record can become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} [properties] or just the classes
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/** @param {string} title @param {Child} subtitle @param {Child[]} actions */
export function heading(title, subtitle, ...actions) {
  return h("header", {}, h("div", {}, h("h1", {}, title), h("p", "soft", subtitle)), ...actions);
}

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) => h("section", "card stack", title && h("h2", {}, title), ...children);

/** @param {Child[]} children */
export const empty = (...children) => h("div", "empty", ...children);

/** @param {unknown} error */
export const problem = (error) =>
  h("div", { className: "error", role: "alert" }, error instanceof Error ? error.message : String(error));

/** @param {string} label @param {string} value */
export const stat = (label, value, classes = "card") =>
  h("div", `stat ${classes}`, h("span", "soft", label), h("b", {}, value));

/** @param {string | undefined} state such as RUNNING */
export const badge = (state) =>
  state && h("span", `state ${state.toLowerCase()}`, state.charAt(0) + state.slice(1).toLowerCase().replace("_", " "));

/** @param {string} label @param {HTMLElement} control @param {string} [help] */
export function field(label, control, help = "") {
  const parts = help.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
  return h("label", "field", label, control, help && h("small", {}, ...parts));
}

/** @param {string[]} choices */
export const select = (choices) => h("select", {}, ...choices.map((choice) => h("option", {}, choice)));

/**
 * A button that waits for its action, and shows a failure in `outcome`.
 * @param {string} label @param {Element} outcome @param {() => Promise<unknown>} action
 */
export function button(label, outcome, action, className = "") {
  const element = h("button", { className, type: "button" }, label);
  element.onclick = async () => {
    element.disabled = true;
    fill(outcome);
    await action().catch((error) => fill(outcome, problem(error)));
    element.disabled = false;
  };
  return element;
}

/** @param {string} base @param {string[]} names @param {string} current */
export function tabs(base, names, current) {
  const tab = (/** @type {string} */ name) => {
    const label = name.charAt(0).toUpperCase() + name.slice(1).replace("-", " ");
    return h("a", { href: `${base}/${name}`, ariaCurrent: name === current ? "page" : null }, label);
  };
  return h("div", "tabs", ...names.map(tab));
}

/**
 * An element that draws itself now and then every `seconds`, until the page is left.
 * @param {AbortSignal} signal @param {number} seconds @param {() => Promise<Child[]>} draw
 */
export function live(signal, seconds, draw) {
  const element = h("div", "stack loose", empty("Loading…"));
  const refresh = async () => {
    if (signal.aborted) return;
    // Redrawing would take away what the user is selecting or pressing.
    const selection = getSelection();
    const busy = element.matches(":active") || (selection?.type === "Range" && selection.containsNode(element, true));
    if (!busy) fill(element, ...(await draw().catch((error) => [problem(error)])));
    setTimeout(refresh, seconds * 1000);
  };
  refresh();
  return element;
}
