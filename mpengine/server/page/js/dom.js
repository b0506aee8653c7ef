// Building and reading elements. Text only ever enters the page as text nodes and attributes.

export const byId = (id) => document.getElementById(id);
export const narrowScreen = matchMedia("(max-width: 56rem)"); // as in layout.css

/** A new element. Attributes that are null or undefined are left out. */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) made.setAttribute(name, value);
  }
  made.append(...children);
  return made;
}

export function button(attributes, onClick, ...children) {
  const made = element("button", { type: "button", ...attributes }, ...children);
  made.addEventListener("click", onClick);
  return made;
}

export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const picture = document.createElementNS(namespace, "svg");
  const use = document.createElementNS(namespace, "use");
  use.setAttribute("href", `#icon-${name}`);
  picture.append(use);
  return picture;
}

/** A screen reader reads a live region again whenever it is set, even to the same text. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Not `disabled`, which would drop the focus of the button that was just pressed. */
export function setAvailable(control, isAvailable) {
  control.setAttribute("aria-disabled", !isAvailable);
}

export function onPress(control, act) {
  control.addEventListener("click", () => {
    if (control.getAttribute("aria-disabled") !== "true") act();
  });
}

/** A modal dialog closes by its close button and its backdrop, as well as by Escape. */
export function closeOnClickAway(dialog) {
  dialog.addEventListener("click", ({ target, clientX, clientY }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    const isOutside = clientX < left || clientX > right || clientY < top || clientY > bottom;
    if ((target === dialog && isOutside) || target.closest(".close")) dialog.close();
  });
}
