// Typing with an input method. Until a composition ends, its letters are not the user's text, its
// keys are not shortcuts, and setting the field's value would break it off.

const COMPOSITION_KEY_CODE = 229; // Safari ends a composition before it sends the key that did so

let composingIn = null;
document.addEventListener("compositionstart", ({ target }) => (composingIn = target), true);
document.addEventListener("compositionend", () => (composingIn = null), true);

export const isComposing = (field = composingIn) => composingIn !== null && field === composingIn;

/** Call `listener` with the field's value after each finished edit. */
export function onTyped(field, listener) {
  const report = () => {
    // Half a surrogate pair could be neither sent nor saved.
    if (!isComposing(field)) listener(field.value.toWellFormed());
  };
  field.addEventListener("input", report);
  field.addEventListener("compositionend", report);
}

export function onKey(target, listener) {
  target.addEventListener("keydown", (event) => {
    if (!event.isComposing && event.keyCode !== COMPOSITION_KEY_CODE) listener(event);
  });
}

export function setValue(field, value) {
  if (field.value !== value && !isComposing(field)) field.value = value;
}
