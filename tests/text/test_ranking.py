"""Several models, against a run for each."""

import weakref

import pytest
from command import as_json, printed, refusal

pytest.importorskip("transformers")

from tiny_models import model, prose, saved, tokenizer

from crossent import text
from crossent.text import run

TEXTS = [prose(words, seed=words) for words in (30, 3, 60, 12, 9)]


def score(models, texts=TEXTS, **options):
    return text.score(models, texts, tokenizer=tokenizer(), **options)


def test_each_model_has_its_own_runs_figures_and_the_reference_runs_once():
    models, reference, read = {f"seed {n}": model(seed=n) for n in (1, 2, 3)}, model(), []
    embeddings = reference.get_input_embeddings()
    with embeddings.register_forward_hook(lambda *a: read.append(a[2].shape[:2].numel())):
        ranking = score(models, iter(TEXTS), against=reference)
        together = sum(read)
        alone = {name: score(each, against=reference) for name, each in models.items()}
    assert sum(read) == 4 * together
    assert [each.name for each in ranking.models] == sorted(alone, key=lambda k: alone[k].total)
    for each in ranking.models:
        own = alone[each.name]
        assert (each.cross_entropy, each.kl) == (own.cross_entropy, own.against.kl)
        assert each.difference == pytest.approx(own.cross_entropy - ranking.models[0].cross_entropy)


def test_with_two_models_the_interval_is_that_of_against():
    models = {"a": model(), "b": model(seed=1)}
    best, other = score(models).models
    assert other.interval == pytest.approx(
        score(models[other.name], against=models[best.name]).against.interval
    )
    assert "cannot tell it from GPT2LMHeadModel (2)" in " ".join(str(score([model()] * 2)).split())


def test_all_are_scored_at_the_shortest_context():
    long, short = model(), model(max_position_embeddings=8)
    ranking = score({"long": long, "short": short})
    found = {each.name: each.cross_entropy for each in ranking.models}
    assert (ranking.context, found["long"]) == (8, score(long, context=8).cross_entropy)


def test_the_command_holds_two_models_and_ranks_other_vocabularies_by_byte(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text(prose(200))
    model(seed=2).save_pretrained("bare")
    alive, counts, load = weakref.WeakSet(), [], run.load_model

    def watched(*arguments):
        alive.add((loaded := load(*arguments)).module)
        counts.append(len(alive))
        return loaded

    monkeypatch.setattr(run, "load_model", watched)
    command = [
        "text",
        "a.txt",
        "--model",
        saved("a"),
        "--model",
        saved("b", "pieces"),
        "--model",
        "bare",
    ]
    found = as_json(*command, "--against", saved("c", seed=1), "--html", "a.html")
    assert counts == [1, 2, 2, 2]
    assert found["difference_unit"] == "bits per byte"
    best, _, worst = found["models"]
    assert worst["difference"] == pytest.approx(worst["bits_per_byte"] - best["bits_per_byte"])
    assert {each["name"] for each in found["models"] if each["kl"] is None} == {"b"}
    assert "Models, the best first" in printed(*command[:-2])
    assert "Name a single model" in refusal(*command, "--tokens", "a.csv")


def test_choices_are_ranked_by_their_loss():
    records = [{"options": ["the cat", prose(3, n) + "a"], "right": 0} for n in range(9)]
    keys, models = {"choices": "options", "answer": "right"}, [model(), model(seed=1)]
    alone = sorted(
        (s.cross_entropy, s.accuracy) for s in (score(m, records, **keys) for m in models)
    )
    ranking = score(models, records, **keys)
    assert [(each.cross_entropy, each.accuracy) for each in ranking.models] == alone


def test_checkpoints_may_be_named_by_their_step():
    ranking = score({0: model(seed=1), 100: model(seed=2)})
    assert {each.name for each in ranking.models} == {"0", "100"}


def test_the_table_keeps_each_name_on_one_line():
    models = {f"runs/long-experiment/checkpoint-{n}000": model(seed=n) for n in (1, 2)}
    lines = str(score(models, against=model())).splitlines()
    assert sum(line.startswith(("checkpoint-1000 ", "checkpoint-2000 ")) for line in lines) == 2
