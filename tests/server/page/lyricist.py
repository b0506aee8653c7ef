"""Someone at the page, who finds things by the names that a screen reader would give."""

import json
from pathlib import Path

from playwright.sync_api import expect

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 760}
POEM = "床前明月光\n疑是地上霜\n举头望明月\n低头思故乡"

# Whether the middle of an element is on the screen, with nothing else over it.
IS_IN_SIGHT = """element => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const isOnScreen = left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight + 1;
    const topmost = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
    return isOnScreen && (element.contains(topmost) || topmost.id === "text");
}"""
PASTE = """(field, text) => {
    field.focus();
    field.select();
    document.execCommand("insertText", false, text);
}"""
# Playwright does not report Firefox's downloads from a link, so the link's file is read instead.
FILE_OFFERED = """button => new Promise((resolve) => {
    let file;
    URL.createObjectURL = (blob) => { file = blob; return "blob:file"; };
    HTMLAnchorElement.prototype.click = async function () {
        resolve([this.download, [...new Uint8Array(await file.arrayBuffer())]]);
    };
    button.click();
})"""


class Lyricist:
    def __init__(self, page):
        self.page = page
        self.editor = page.locator("#text")
        self.rows = page.locator("#mirror .row")
        self.notice = page.locator("#notice")
        self.candidates = page.locator("#candidate-list button")

    @property
    def text(self):
        return self.editor.input_value()

    @property
    def lines(self):
        return self.text.split("\n")

    def settled(self):
        """Wait until the model has finished, and the marks are those of the text."""
        expect(self.page.locator("#editor[aria-busy=false] #text")).to_be_editable()
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def field(self, label):
        """A setting, with the panels that hold it unfolded."""
        found = self.page.get_by_label(label, exact=True).first
        found.evaluate("e => { while (e = e.parentElement.closest('details')) e.open = true }")
        return found

    def start_from(self, kind):
        self.field(kind).check()

    def set_form(self, lengths, scheme=""):
        self.field("Line lengths").fill(lengths)
        self.field("Rhyme scheme (x: free)").fill(scheme)

    def choose_tune(self, name):
        self.start_from("Tune")
        self.field("Name of the tune").fill(name)
        expect(self.page.get_by_role("listbox")).to_be_visible()
        self.keys("Enter")
        self.settled()

    def choose_melody(self, name, content):
        self.start_from("Melody")
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        self.page.locator("#melody-file").set_input_files(file)

    def paste(self, field, text):
        """Over what it holds, in one edit."""
        field.evaluate(PASTE, text)

    def put(self, text):
        self.paste(self.editor, text)
        self.settled()

    def type(self, text):
        self.page.keyboard.insert_text(text)

    def select(self, row, start=0, end=None):
        offset = sum(len(line) + 1 for line in self.lines[:row])
        places = [offset + start, offset + (start if end is None else end)]
        self.editor.evaluate("(e, places) => { e.focus(); e.setSelectionRange(...places) }", places)

    def write(self, button="Write"):
        self.press(button)
        self.settled()
        expect(self.page.locator("#notice.problem, #field-error")).to_have_count(0)
        return self.lines

    def offered(self):
        """The candidates' words, once all have come."""
        expect(self.page.locator("#candidates[aria-busy=false]")).to_be_visible()
        words = self.candidates.locator("[lang]").all_text_contents()
        assert words
        return words

    def pick(self):
        self.offered()
        self.candidates.last.click()
        self.settled()

    def labels(self, part):
        return self.page.locator(f"#mirror .label .{part}")

    def fact(self, name):
        return self.page.locator(f"[data-fact={name}]")

    def export(self, format):
        """The file's name and content."""
        self.press("Export")
        choice = self.page.get_by_role("dialog").get_by_role("button", name=format).first
        if self.page.context.browser.browser_type.name != "chromium":
            name, content = choice.evaluate(FILE_OFFERED)
            return name, bytes(content)
        with self.page.expect_download() as download:
            choice.click()
        return download.value.suggested_filename, Path(download.value.path()).read_bytes()

    def songs(self):
        """The names in the list of songs."""
        self.press("Songs")
        names = self.page.locator("#song-list strong").all_text_contents()
        self.keys("Escape")
        return names

    def reload(self):
        self.page.reload()
        self.settled()

    def lose_server(self):
        self.page.route("**/lyrics/*", lambda route: route.abort())

    def answer_with(self, *texts, is_cut=False):
        """Stand in for the model: stream these pieces of one text."""
        events = [json.dumps({"choices": [{"index": 0, "text": text}]}) for text in texts]
        body = "".join(f"data: {event}\n\n" for event in events + ([] if is_cut else ["[DONE]"]))
        self.page.route("**/v1/completions", lambda route: route.fulfill(body=body))


def is_in_sight(locator):
    return locator.evaluate(IS_IN_SIGHT)
