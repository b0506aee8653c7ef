import pytest

from mpengine import Form
from mpengine.lyrics.wording import describe_form, request_in_chinese

LONG_FORMS = [
    Form(line_lengths=list(range(1, 201)) * 5, rhyme_scheme="ABxC", acrostic="春" * 1000),
    Form(template="春风____，\n" * 1000, ban_words=[f"{i:050}" for i in range(2000)]),
    Form(like="作词：" + "某" * 500 + "\n" + "春风\n明月光\n" * 500),
]


@pytest.mark.parametrize(
    ("form", "description"),
    [
        (Form(line_lengths=7), "1 line of 7 characters, unrhymed"),
        (Form(rhyme="ang"), "4 lines of 4 to 11 characters, rhymed AAAA, first in 江阳"),
        (
            Form(template="“__”___，\n春_", rhyme_scheme="xA"),
            "2 lines of 5,2 characters, rhymed xA",
        ),
        (
            Form(like="《送别》\n作词：某甲\n作曲：某乙\n[主歌]\n长亭外 古道边\n芳草碧连天"),
            '3 lines of 3,3,5 characters, rhymed xAA; passed over 1 title ("《送别》"), '
            '2 credits ("作词：某甲", …)',
        ),
        (Form(ban_words="愁"), "text of any shape"),
    ],
)
def test_the_description_shows_what_was_read(form, description):
    assert describe_form(form) == description


def test_the_request_holds_the_prompt_and_every_demand():
    form = Form(
        line_lengths=[7, 5], rhyme_scheme="xAxA", rhyme="光", acrostic="春江，花月",
        include_words="故人", ban_words="愁,泪",
    )  # fmt: skip
    request = request_in_chinese(form, "故乡")
    assert request.startswith("故乡\n")
    demands = [
        "共4句",
        "7、5、7、5",
        "第2、4句押",
        "江阳",
        "“春江花月”",
        "要用上这些词：故人",
        "不要用这些词：愁、泪",
    ]
    assert [demand for demand in demands if demand not in request] == []


def test_the_request_shows_a_template_but_not_a_song_to_copy():
    assert request_in_chinese(Form(template="[00:01.00]白日＿＿尽"), "").endswith("\n白日__尽")
    assert "白日" not in request_in_chinese(Form(like="白日依山尽"), "")


@pytest.mark.parametrize("form", LONG_FORMS, ids=["lines", "template", "song"])
def test_a_long_form_gets_few_words(form):
    assert len(describe_form(form)) < 300
    assert "1000句" in request_in_chinese(form, "")
    assert len(request_in_chinese(form, "")) < 600


@pytest.mark.parametrize(
    ("form", "demands"),
    [
        (Form(theme="故乡"), ["写一段歌词", "主题是“故乡”"]),
        (Form(tune="百字令", theme="中秋"), ["词牌《念奴娇》", "主题是“中秋”"]),
        (Form(tune="七绝", rhyme="东"), ["写一首七绝", "第2、4句押", "平水韵的“一东”"]),
        (Form(couplet="春风得意马蹄疾"), ["上联是“春风得意马蹄疾”", "每句7个字"]),
        (Form(rhyme_depth=2, language="cantonese"), ["最后两个字", "粤语"]),
    ],
)
def test_the_request_names_the_theme_and_the_kind_of_verse(form, demands):
    request = request_in_chinese(form, "")
    assert [demand for demand in demands if demand not in request] == []


def test_the_request_for_a_long_template_shows_the_lines_around_each_blank():
    far = "春风明月\n" * 100
    request = request_in_chinese(Form(template=f"{far}白日\n__\n黄河\n{far}千里\n_楼\n{far}"), "")
    assert "白日\n__\n黄河" in request
    assert "千里\n_楼" in request
    assert len(request) < 300
