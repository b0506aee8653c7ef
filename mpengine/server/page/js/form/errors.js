// A setting that the server refuses is marked, with the reason beside it.

import { byId, element } from "../dom.js";
import { askAgain, sheet } from "../editor/sheet.js";
import { on } from "../events.js";
import { clearNotice, explain, notifyError } from "../notice.js";
import { song } from "../songs/current.js";
import { settingsInUse } from "../songs/song.js";
import { locale } from "../words/language.js";

const HAVE_BANNERS = ["unreachable", "invalid_api_key"];

const message = element("div", { id: "field-error", class: "error", role: "alert" });

let refusal = null; // of the user's last action, until the song changes
let marked = null; // the control that the message stands beside
let shownAs = "";
let noticed = null; // the error of a reading that no setting is to blame for

const hasControl = (error) => settingsInUse(song()).includes(error?.field);

function show() {
  const error = [refusal, sheet.error].find(hasControl);
  const key = JSON.stringify(error ? [error.field, error.code, error.message, locale()] : null);
  if (key === shownAs) return;
  shownAs = key;
  if (message.contains(document.activeElement)) marked.focus();
  marked?.removeAttribute("aria-invalid");
  marked?.removeAttribute("aria-errormessage");
  message.remove();
  marked = error && byId(error.field);
  if (!marked) return;

  marked.setAttribute("aria-invalid", "true");
  marked.setAttribute("aria-errormessage", message.id);
  marked.closest(".field").append(message);
  message.replaceChildren(...explain(error));
  byId("form-panel").open = true;
  if (byId("more").contains(marked)) byId("more").open = true;
}

function noticeOtherErrors() {
  const { error } = sheet;
  const isOther = error && !hasControl(error) && !HAVE_BANNERS.includes(error.code);
  if (isOther) notifyError(error);
  else if (noticed) clearNotice();
  noticed = isOther ? error : null;
}

/** Tell why an action failed: beside the setting at fault, which gets the focus, or in a notice. */
export function report(error) {
  if (HAVE_BANNERS.includes(error.code)) askAgain();
  if (!hasControl(error)) return notifyError(error);
  refusal = error;
  shownAs = "";
  show();
  marked.focus({ preventScroll: true });
  message.scrollIntoView({ block: "center" });
}

export function startErrors() {
  on("song", () => (refusal = null));
  on("song sheet language", show);
  on("sheet", noticeOtherErrors);
}
