from command import as_json, printed, refusal
from pytest import approx  # noqa: PT013


def test_json_has_the_codewords_and_their_cost():
    result = as_json("code", "blue=1/2,red=25%,green=1/8,orange=1/8", "--bits")
    assert result["codewords"] == {"blue": "0", "red": "10", "green": "110", "orange": "111"}
    assert (result["expected_length"], result["entropy_bits"]) == approx((1.75, 1.75))


def test_the_report_shows_a_negative_effect_of_whole_bits():
    assert "Whole bits -0.737 bits" in printed("code", "0.5,0.5", "0.9,0.1")


def test_an_outcome_without_a_codeword_costs_infinity():
    result = as_json("code", "a=0.5,b=0.5", "a=1")
    assert (result["expected_length"], result["ruled_out"]) == ("Infinity", ["b"])


def test_blocks_are_paid_for_per_outcome():
    result = as_json("code", "H=9,T=1", "--counts", "--block", 2)
    assert result["codewords"] == {"HH": "0", "HT": "10", "TH": "110", "TT": "111"}
    assert result["expected_length"] == approx(0.645)


def test_dot_keeps_quotes_backslashes_and_entities_as_text():
    assert r'1 [label="\"\\N&amp;lt\n50%", style=filled];' in printed(
        "code", r'"\N&lt=0.5,b=0.5', "--dot"
    )


def test_errors_name_the_commands_options():
    assert "pass --counts" in refusal("code", "3,4")
    assert "--block takes from 1 to 22" in refusal("code", "1", "--block", 0)
    assert "a smaller --block" in refusal("code", "1/3,1/3,1/3", "--block", 20)
    assert "--json or --dot" in refusal("code", "1", "--json", "--dot")
