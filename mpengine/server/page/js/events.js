// How the page's parts hear of each other.
//
//   song       the open song changed, or another was opened
//   open       another song was opened
//   interrupt  the song is about to be replaced, so work on it must end now
//   library    the list of songs changed
//   typing     the editor's text or caret moved
//   sheet      the server's reading of the song arrived, or failed to
//   choices    the server's lists of tunes, structures and rhyme books arrived
//   writing    the model started or stopped writing
//   language   the page's language changed

const events = new EventTarget();

export function on(names, listener) {
  for (const name of names.split(" ")) events.addEventListener(name, () => listener());
}

export function emit(name) {
  events.dispatchEvent(new Event(name));
}
