import numpy as np
import pandas as pd
import pytest
from scoring.cases import ANIMALS, command_refusal, refusal, report, simulate

from crossent import score

CASE = simulate()
COIN = simulate(classes=2)
YES = COIN.p[:, 1]


@pytest.mark.parametrize(
    "pattern", ["{}", ".pred_{}", "prob_{}", "P({})", "{}_prob", "p{}", "m1.{}"]
)
@pytest.mark.parametrize("label", ["label", "animal"])
def test_class_columns_are_matched_by_name_in_any_order(pattern, label):
    frame = CASE.frame(pattern, label).iloc[:, [2, 0, 3, 1]]
    frame = frame.assign(id=range(200), age=YES, flag=COIN.y)
    result = score(frame)
    assert result.cross_entropy == CASE.loss
    assert result.columns.label == (label,)
    assert sorted(result.classes) == sorted(ANIMALS)


def test_integer_labels_are_matched_by_name_too():
    frame = pd.DataFrame({3: CASE.p[:, 0], 2: CASE.p[:, 1], 1: CASE.p[:, 2], "y": 3.0 - CASE.y})
    assert score(frame).cross_entropy == CASE.loss
    assert score(frame, label="y", prob=[1, 2, 3]).cross_entropy == CASE.loss


def test_the_order_of_named_columns_is_never_guessed():
    frame = CASE.frame().assign(label=CASE.y)
    assert "--classes" in command_refusal(frame)
    assert score(frame, classes=ANIMALS).cross_entropy == CASE.loss


def test_labels_may_differ_in_case_and_spaces():
    frame = CASE.frame()
    frame["label"] = [
        f" {x.upper().replace('_', ' ')} " if i % 2 else x for i, x in enumerate(CASE.names)
    ]
    assert score(frame).to_dict() == score(CASE.frame()).to_dict()


def test_classes_that_differ_only_in_case_or_look_missing_are_kept():
    data = {"label": ["a", "A", "NA"], "a": [0.5] * 3, "A": [0.3] * 3, "NA": [0.2] * 3}
    assert score(data).cross_entropy == pytest.approx(-np.log(0.5 * 0.3 * 0.2) / 3)


@pytest.mark.parametrize("pick", ["pred", "predicted", "y_pred", ".pred_class", "predicted_label"])
def test_the_models_pick_is_never_the_truth(pick):
    frame = CASE.frame(label="animal").assign(**{pick: np.array(ANIMALS)[CASE.p.argmax(1)]})
    assert score(frame).cross_entropy == CASE.loss
    assert "--label" in command_refusal(frame.drop(columns="animal"))


def test_several_readings_are_listed_as_options_to_type():
    message = command_refusal({"rain": COIN.y, "weekend": 1 - COIN.y, "my prob": YES})
    assert "--label rain --prob 'my prob'" in message
    assert "--label weekend --prob 'my prob'" in message
    two_models = pd.concat([CASE.frame("a_{}"), CASE.frame("b_{}").iloc[:, 1:]], axis=1)
    assert "--prob b_dog --prob b_cat" in command_refusal(two_models)
    assert score(two_models, prob="b_*").cross_entropy == CASE.loss


def test_a_flag_is_not_taken_for_the_truth_when_another_column_could_be():
    data = {"animal": np.array(["cat", "dog"])[COIN.y], "weekend": CASE.y % 2, "prob": YES}
    assert "--label animal --prob prob --positive dog" in command_refusal(data)
    assert score(data, positive="dog").cross_entropy == COIN.loss


@pytest.mark.parametrize("name", ["confidence", "score"])
def test_the_confidence_of_a_pick_is_not_taken_for_the_chance_of_yes(name):
    result = score({"label": COIN.y, "pred": COIN.p.argmax(1), name: COIN.p.max(1)})
    assert (result.cross_entropy, result.columns.pick) == (COIN.loss, "pred")
    assert score({"label": COIN.y, "pred": COIN.p.argmax(1), name: YES}).cross_entropy == COIN.loss


@pytest.mark.parametrize("pair", [(0, 1), (False, True), ("no", "YES"), ("F", "T"), (0.0, 1.0)])
def test_one_probability_is_that_of_yes(pair):
    result = score({"rain": np.array(pair)[COIN.y], "p": YES})
    assert result.cross_entropy == COIN.loss
    assert f"read as the probability of {result.columns.outcome}" in report(result)
    assert result.warnings == ()


@pytest.mark.parametrize("pair", [("ham", "spam"), (-1, 1), (1, 2), (2, 1), (1, 0)])
def test_any_two_labels_work_with_positive(pair):
    data = {"label": np.array(pair)[COIN.y], "prob": YES}
    assert score(data, positive=pair[1]).cross_entropy == COIN.loss
    if set(pair) != {0, 1}:
        assert "--positive" in command_refusal(data)
    assert "holds" in refusal(data, positive="eggs")


@pytest.mark.parametrize(
    ("pair", "column"),
    [
        ((0, 1), "prob_0"),
        ((0, 1), "p0"),
        ((0, 1), "class_0"),
        (("no", "yes"), ".pred_no"),
        ((False, True), "P(false)"),
        (("ham", "spam"), "ham_probability"),
        (("ham", "spam"), "Ham"),
        (("not_spam", "spam"), "prob_not_spam"),
    ],
)
def test_a_column_named_after_a_label_is_that_labels_probability(pair, column):
    data = {"label": np.array(pair)[COIN.y], column: 1 - YES}
    assert score(data).cross_entropy == COIN.loss
    assert "named after the other outcome" in refusal(data, positive=pair[1])


@pytest.mark.parametrize("column", ["no_show_prob", "y_prob", "prob_1", "model_1"])
def test_a_name_that_only_contains_a_label_does_not_flip_it(column):
    assert score({"label": np.array(["no", "yes"])[COIN.y], column: YES}).cross_entropy == COIN.loss


@pytest.mark.parametrize("name", ["model_0", 0])
def test_a_name_that_may_be_after_a_label_needs_positive(name):
    assert command_refusal({"label": COIN.y, name: YES}).splitlines()[1].endswith("--positive 1")
    assert score({"label": COIN.y, name: YES}, positive=1).cross_entropy == COIN.loss


def test_it_warns_when_the_complement_is_far_better():
    assert "1 − p would score far better" in report(score({"label": COIN.y, "prob": 1 - YES}))


@pytest.mark.parametrize("options", [{"positive": "a"}, {"positive": "b"}, {}])
def test_a_sorted_file_may_show_one_label_at_first(options):
    case = simulate(9000, 2)
    order = case.y.argsort()
    name = "prob" if options else "prob_b"
    column = case.p[order, int(options.get("positive") != "a")]
    data = {"label": np.array(["a", "b"])[case.y[order]], name: column}
    assert score(data, **options).cross_entropy == case.loss


def test_soft_labels_in_one_column():
    y = np.where(np.arange(200) % 7, COIN.y, 0.5)
    loss = pytest.approx(-(y * np.log(YES) + (1 - y) * np.log1p(-YES)).mean())
    assert score({"won": y, "prob": YES}).cross_entropy == loss
    assert score({"won": y, "prob_0": 1 - YES}).cross_entropy == loss
    assert score({"label": y, "prob_1": YES, "prob_0": 1 - YES}).cross_entropy == loss


def test_one_hot_columns_are_paired_by_name_or_as_typed():
    one_hot = {f"y_{name}": (CASE.names == name) * 1 for name in sorted(ANIMALS)}
    frame = CASE.frame("p_{}").drop(columns="label").assign(**one_hot)
    assert score(frame).cross_entropy == CASE.loss
    typed = {"label": [f"y_{a}" for a in ANIMALS], "prob": [f"p_{a}" for a in ANIMALS]}
    assert score(frame, **typed).cross_entropy == CASE.loss
    assert score(frame, label="y_*").cross_entropy == CASE.loss
    typed["prob"].reverse()
    assert score(frame, **typed).cross_entropy > 1.5


def test_true_probabilities_give_entropy_and_kl():
    teacher = simulate(seed=1).p
    frame = CASE.frame("student_{}").drop(columns="label")
    frame[[f"teacher_{name}" for name in ANIMALS]] = teacher
    result = score(frame, true_probabilities=True)
    assert result.entropy == pytest.approx(-(teacher * np.log(teacher)).sum(1).mean())
    assert result.kl == pytest.approx((teacher * np.log(teacher / CASE.p)).sum(1).mean())
    assert result.cross_entropy == pytest.approx(result.entropy + result.kl)
    assert score(frame).entropy is None
    assert "Entropy" not in report(score(frame))


@pytest.mark.parametrize(
    "spell", [list, lambda row: str(row.tolist()), lambda row: f"[{' '.join(map(str, row))}]"]
)
def test_a_column_of_lists(spell):
    probs = [spell(row) for row in CASE.p]
    assert score({"label": CASE.y, "probs": probs}).cross_entropy == CASE.loss
    named = {"label": CASE.names, "probs": probs}
    assert "--classes" in command_refusal(named)
    assert score(named, classes=ANIMALS).cross_entropy == CASE.loss


def test_logits_are_read_on_request_only():
    logits = np.log(CASE.p) + 3 * YES[:, None]
    for pattern in ("{}", "logit_{}"):
        frame = CASE.frame(pattern).assign(id=range(200))
        frame.iloc[:, 1:4] = logits
        assert "--logits" in command_refusal(frame)
        assert score(frame, logits=True).cross_entropy == CASE.loss
    odds = {"label": COIN.y, "score": np.log(YES / (1 - YES))}
    assert "--logits" in command_refusal(odds)
    assert score(odds, logits=True).cross_entropy == COIN.loss
    assert "sum to 1" in score(CASE.frame(), logits=True).warnings[0]


def test_bare_logit_columns_must_all_be_accounted_for():
    frame = CASE.frame().assign(age=YES)
    frame[ANIMALS] = np.log(CASE.p)
    assert "--prob" in command_refusal(frame, logits=True)


def test_extreme_logits_are_exact():
    assert score({"y": [0], "z": [[40.0, 0.0]]}, logits=True).cross_entropy == pytest.approx(
        4.248354255e-18, rel=1e-9, abs=0
    )
    assert score({"y": [1], "z": [[0.0, -2000.0]]}, logits=True).cross_entropy == 2000
    assert score({"y": [1, 0], "logit": [np.inf, 1]}, logits=True).cross_entropy == pytest.approx(
        1.313261688 / 2
    )


def long_form(case=CASE):
    frame = case.frame(label="truth").assign(id=np.arange(len(case.y)) + 100)
    return frame.melt(["id", "truth"], var_name="class", value_name="probability")


@pytest.mark.parametrize("rows", [200, 1500, 5000])
@pytest.mark.parametrize("by_id", [True, False])
def test_the_long_form_in_any_order(rows, by_id):
    case = simulate(rows)
    frame = long_form(case).sort_values("id") if by_id else long_form(case)
    result = score(frame)
    assert (result.cross_entropy, result.rows) == (case.loss, rows)


def test_the_long_form_with_other_ways_to_give_the_truth():
    frame = long_form().sample(frac=1, random_state=0)
    marked = frame.assign(happened=frame["truth"] == frame["class"]).drop(columns="truth")
    assert score(marked).cross_entropy == CASE.loss
    truth = frame[["id", "truth"]].drop_duplicates()
    assert score(frame.drop(columns="truth"), truth=truth).cross_entropy == CASE.loss
    logits = frame.assign(probability=np.log(frame["probability"]))
    assert score(logits, logits=True).cross_entropy == CASE.loss
    renamed = logits.set_axis(["a", "b", "c", "d"], axis=1)
    options = {"id": "a", "label": "b", "class_column": "c", "prob": "d", "logits": True}
    assert score(renamed, **options).cross_entropy == CASE.loss


def test_a_large_shuffled_long_form_is_found():
    case = simulate(20_000)
    assert score(long_form(case).sample(frac=1, random_state=0)).cross_entropy == case.loss


def test_repeated_measures_and_sorted_categories_are_not_the_long_form():
    case = simulate(3000, 2)
    data = {"level": np.repeat(["a", "b", "c"], 1000), "label": case.y, "prob": case.p[:, 1]}
    for ids in (np.arange(3000), np.arange(3000) % 1000):
        assert score(data | {"id": ids}).cross_entropy == case.loss


def test_faults_in_the_long_form_name_their_row():
    frame = long_form()
    assert "row 601 of the data repeats the class" in refusal(
        pd.concat([frame, frame[7:8]]), id="id"
    )
    assert "row 8 of the data sums to" in refusal(frame.drop(index=207))
    frame.loc[407, "truth"] = "fish"
    assert "row 408 of the data has 'fish'" in refusal(frame)


def test_the_truth_in_a_second_table():
    model = CASE.frame().drop(columns="label").assign(id=[f"r{i}" for i in range(200)])
    truth = pd.DataFrame({"id": model["id"], "animal": CASE.names})
    shuffled = truth.sample(frac=1, random_state=0)
    assert score(model, truth=truth).cross_entropy == CASE.loss
    assert score(model, truth=shuffled, id="id").cross_entropy == CASE.loss
    assert score(CASE.p, truth=CASE.y).cross_entropy == CASE.loss
    assert score(CASE.p, truth=np.eye(3)[CASE.y]).cross_entropy == CASE.loss
    assert "add --id id" in command_refusal(model, truth=shuffled.reset_index(drop=True))
    assert "another order" in refusal(model, truth=shuffled["animal"])
    assert "200 rows and the truth has 199" in refusal(CASE.p, truth=CASE.y[1:])


def test_a_submission_and_its_solution_may_share_column_names():
    ids = np.arange(200)
    result = score(
        {"id": ids, "target": YES}, truth={"id": ids[::-1], "target": COIN.y[::-1]}, id="id"
    )
    assert result.cross_entropy == COIN.loss
    solution = pd.DataFrame(np.eye(3)[CASE.y], columns=ANIMALS).iloc[:, ::-1]
    assert score(CASE.frame().drop(columns="label"), truth=solution).cross_entropy == CASE.loss


def test_a_fault_in_the_truth_names_its_own_row():
    truth = {"id": [3, 2, 1], "label": ["1", "0", "maybe"]}
    message = refusal({"id": [1, 2, 3], "prob": [0.1, 0.2, 0.3]}, truth=truth, id="id")
    assert "row 3 of the truth: unknown label 'maybe'" in message
