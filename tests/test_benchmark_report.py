from benchmarks.report import ratios, slow_downs


def run_with(ours, peer):
    rates = {"mpengine:fp16": ours, "llamacpp:F16": peer, "transformers:fp32": 1}
    return {
        "model": "m",
        "results": {"fp16": {name: {"rates": {"single": rate}} for name, rate in rates.items()}},
    }


def test_a_ratio_is_to_the_fastest_peer():
    assert ratios(run_with(300, 100)) == {("mpengine:fp16", "single"): 3}


def test_a_lost_lead_is_flagged_and_a_slower_machine_is_not():
    assert slow_downs(run_with(300, 100), run_with(150, 50)) == []
    [flagged] = slow_downs(run_with(300, 100), run_with(250, 100))
    assert "2.50× its peer against 3.00×" in flagged
