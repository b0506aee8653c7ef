import json
import subprocess
import sys

from mpengine.lyrics.rhyme.jyutping import USES_FILE
from scripts.derive_jyutping import derive_uses


def test_the_shipped_table_is_what_the_dictionaries_give():
    assert json.loads(USES_FILE.read_text(encoding="utf-8"))["uses"] == derive_uses()


def test_checking_cantonese_loads_no_word_list():
    program = (
        "import sys; from mpengine import Form; from mpengine.lyrics.check import check;"
        "report = check('银行\\n流行', Form(language='cantonese', rhyme_scheme='AA'));"
        "assert len(report.phrases) == 2 and 'jieba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
