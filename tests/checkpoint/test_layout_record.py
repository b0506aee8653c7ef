import pytest

from mpengine import InputError
from mpengine.checkpoint.layout import DataLayout, write_layout
from tests.checkpoint.models import edit_json, family_model, open_model, save, train_adapter


def test_an_adapter_has_its_own_layout_or_else_that_of_its_base(tmp_path):
    train_adapter(family_model("gpt2"), tmp_path)
    assert open_model(tmp_path / "adapter").layout is None
    write_layout(tmp_path / "base", DataLayout(tunes=("七绝",)))
    assert open_model(tmp_path / "adapter").layout == DataLayout(1, ("七绝",))
    write_layout(tmp_path / "adapter", DataLayout(tunes=("歌词",)))
    assert open_model(tmp_path / "adapter").layout.tunes == ("歌词",)
    assert open_model(tmp_path / "base").layout.tunes == ("七绝",)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"version": 2}, "newer mpengine, in layout 2.*upgrade"),
        ({"tunes": []}, "version .* is missing"),
        ({"version": 1, "tunes": [7]}, "tunes .* must be a list"),
    ],
)
def test_a_layout_that_we_cannot_follow_is_refused(tmp_path, record, message):
    save(family_model("gpt2"), tmp_path)
    edit_json(tmp_path / "mpengine_layout.json", **record)
    with pytest.raises(InputError, match=message):
        open_model(tmp_path)
