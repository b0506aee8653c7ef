"""The page: what a keystroke costs the server, and the picture in the manual.

python -m benchmarks.page
python -m benchmarks.page --picture docs/images/page.png
"""

import argparse
import shutil
import statistics
import time
from pathlib import Path

from benchmarks.processes import serving
from mpengine.server.editor.reading import reading_of
from mpengine.server.editor.settings import read_settings

FORMS = {
    "七绝": {"tune": "七绝"},
    "水调歌头": {"tune": "水调歌头"},
    "A pop song": {"structure": "pop"},
    "1,000 lines": {"line_lengths": "7," * 1000, "rhyme_scheme": "xA"},
}
_FILLER = "春江潮水连海平海上明月共潮生滟滟随波千万里何处春江无月明"
_KEYSTROKES = 20
_PICTURE_SIZE = {"width": 1200, "height": 800}


def keystroke_milliseconds(form: dict[str, str]) -> float:
    """The median CPU time to read a full song again, as its last characters are typed."""
    settings = read_settings(form)
    lengths = reading_of("", settings)["form"]["lengths"]
    text = "\n".join((_FILLER * 2)[index % 20 :][:length] for index, length in enumerate(lengths))
    times = []
    for missing in reversed(range(_KEYSTROKES)):
        start = time.process_time()
        reading_of(text[: len(text) - missing], settings)
        times.append(time.process_time() - start)
    return statistics.median(times) * 1000


def take_picture(path: Path) -> None:
    """A 浣溪沙 that the model finishes, with two lines kept and candidates for a third."""
    from playwright.sync_api import sync_playwright

    with serving() as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(locale="zh-CN", viewport=_PICTURE_SIZE, device_scale_factor=1.5)
        page.goto(f"http://127.0.0.1:{server.port}/")
        page.get_by_label("词牌诗体").check()
        page.fill("#tune", "浣溪沙")
        page.fill("#theme", "江南春雨")
        page.fill("#title", "浣溪沙 · 春雨")
        page.fill("#text", "小巷深深")
        page.click("#write")
        page.locator("#editor[aria-busy=false] #text:read-write").wait_for()
        for row in (0, 1):
            page.locator(".margin").nth(row).click()
        page.press("#text", "Control+Home")
        for key in ("ArrowDown", "ArrowDown", "Control+Enter"):
            page.keyboard.press(key)
        page.locator("#candidates[aria-busy=false]").wait_for()
        page.mouse.move(0, 0)
        page.screenshot(path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="take it instead; needs Chromium, CJK fonts")
    args = parser.parse_args()
    if args.picture:
        take_picture(args.picture)
        return
    for name, form in FORMS.items():
        print(f"{name}: {keystroke_milliseconds(form):.1f} ms")


if __name__ == "__main__":
    main()
