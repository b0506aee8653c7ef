// The page has no rules of verse: the server reads the song, and plans what the model is to write.

import { startActions } from "./actions.js";
import { startConnection } from "./connection.js";
import { startEditor } from "./editor/editor.js";
import { startMirror } from "./editor/mirror.js";
import { startSheet } from "./editor/sheet.js";
import { startStatus } from "./editor/status.js";
import { startChoices } from "./form/choices.js";
import { startErrors } from "./form/errors.js";
import { startMelody } from "./form/melody.js";
import { startReading } from "./form/reading.js";
import { startSettings } from "./form/settings.js";
import { startTunes } from "./form/tunes.js";
import { startCandidates } from "./help/candidates.js";
import { startPopups } from "./help/popup.js";
import { startRhymes } from "./help/rhymes.js";
import { startWriting } from "./help/writing.js";
import { startNotices } from "./notice.js";
import { startColours } from "./preferences.js";
import { startSongs } from "./songs/current.js";
import { importDraft } from "./songs/draft.js";
import { startExport } from "./songs/export.js";
import { startLibrary } from "./songs/library.js";
import { startLanguage } from "./words/language.js";

const imported = importDraft(); // first, since a draft also brings its language

startLanguage();
startColours();
startNotices();
startConnection();

startSheet();
startEditor();
startMirror();
startStatus();

startChoices();
startSettings();
startTunes();
startMelody();
startReading();
startErrors();

startWriting();
startPopups();
startCandidates();
startRhymes();

startLibrary();
startExport();
startActions();

startSongs(imported?.id); // last, since every other part is waiting to hear of the song
