"""Conversations, against the model's own loss with labels that are masked piece by piece."""

import json

import pandas as pd
import pytest
from command import as_json, refusal

pytest.importorskip("transformers")

import torch
from tiny_models import CHATML, chat_tokenizer, model, prose, saved

from crossent import CrossentError, text

LM = model("llama", max_position_embeddings=4096)
TURNS = [("system", "so"), ("user", "the cat"), ("assistant", "the cat"), ("user", "and")]
TURNS += [("assistant", "naïve 猫")]
CHAT = [{"role": role, "content": content} for role, content in TURNS]
LOOP = "{% for m in messages %}<s>{{ m.role }}\n"
PROMPT = "{% if add_generation_prompt %}<s>assistant\n{% endif %}"


def score(chats, template=CHATML, **options):
    records = [{"chat": each} for each in chats]
    return text.score(LM, records, messages="chat", tokenizer=chat_tokenizer(template), **options)


def masked_loss(template, scored):
    """The tokens and mean loss of the characters within brackets, in this rendering of `CHAT`."""
    tokenizer, ids, labels = chat_tokenizer(template), [], []
    pieces = scored.replace("]", "[").split("[")
    assert tokenizer.apply_chat_template(CHAT, tokenize=False) == "".join(pieces)
    for index, piece in enumerate(map(tokenizer.encode, pieces)):
        ids, labels = ids + piece, labels + (piece if index % 2 else [-100] * len(piece))
    loss = LM(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
    return sum(label != -100 for label in labels), pytest.approx(loss, rel=1e-5)


HEAD = "<s>system\nso</s>\n<s>user\nthe cat</s>\n<s>assistant\n"
MIDDLE = "<s>user\nand</s>\n<s>assistant\n"


@pytest.mark.parametrize(
    ("template", "scored"),
    [
        (CHATML, HEAD + "[the cat</s>\n]" + MIDDLE + "[naïve 猫</s>\n]"),
        (
            LOOP + "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}</s>"
            "{% endgeneration %}{% else %}{{ m.content }}</s>{% endif %}{{ '\n' }}{% endfor %}",
            HEAD + "[the cat</s>]\n" + MIDDLE + "[naïve 猫</s>]\n",
        ),
        (
            LOOP + "{% if loop.last and m.role == 'assistant' %}12,{% endif %}{{ m.content }}</s>\n"
            "{% endfor %}" + PROMPT,
            HEAD + "[the cat</s>\n]" + MIDDLE + "[12,naïve 猫</s>\n]",
        ),
        (
            CHATML + "{% if not add_generation_prompt %}</s>{% endif %}",
            HEAD + "[the cat</s>\n]" + MIDDLE + "[naïve 猫</s>\n</s>]",
        ),
        (CHATML.removesuffix(PROMPT), HEAD + "[the cat</s>\n]" + MIDDLE + "[naïve 猫</s>\n]"),
        (
            LOOP + "{{ m.content }}{{ '<s>' if loop.last and m.role == 'assistant' else '</s>' }}"
            "{% endfor %}" + PROMPT,
            (HEAD + "[the cat</s>]" + MIDDLE + "[naïve 猫<s>]").replace("</s>\n", "</s>"),
        ),
    ],
    ids=[
        "unmarked",
        "marked",
        "last turn differs",
        "closing token",
        "no generation prompt",
        "two closing tokens",
    ],
)
def test_only_the_assistants_turns_are_scored(template, scored):
    result = score([CHAT], template)
    assert (result.tokens, result.cross_entropy) == masked_loss(template, scored)


def test_a_template_that_takes_only_parts_is_given_parts():
    parts = "{% for part in m.content %}{{ part.text }}{% endfor %}</s>\n{% endfor %}"
    assert score([CHAT], LOOP + parts + PROMPT).total == score([CHAT]).total


def test_sharegpt_records_and_other_names_for_the_roles():
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    sharegpt = [{"from": names[role], "value": content} for role, content in TURNS]
    titled = [{"role": role.title(), "content": content} for role, content in TURNS]
    found = [each.total for each in score([sharegpt, titled]).documents]
    assert found == pytest.approx([score([CHAT]).total] * 2)


def test_tools_and_each_calls_own_arguments_reach_the_template(tmp_path):
    calls = "{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}</s>{% endfor %}"
    tokenizer = chat_tokenizer("{{ tools | tojson }}" + LOOP + calls + PROMPT)
    records = [
        {
            "chat": [CHAT[1], {"role": "assistant", "content": None, "tool_calls": [{key: "a"}]}],
            "tools": [{"name": key}],
        }
        for key in ("city", "day")
    ]
    pairs = [
        (
            f'[{{"name": "{key}"}}]<s>user\nthe cat</s><s>assistant\n',
            f'[{{"{key}": "a"}}]</s>',
        )
        for key in ("city", "day")
    ]
    expected = text.score(LM, pairs, tokenizer=tokenizer, special_tokens=True).total
    frame = pd.DataFrame(records)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    for texts in records, frame, tmp_path / "a.jsonl", tmp_path / "a.parquet":
        found = text.score(LM, texts, messages="chat", tokenizer=tokenizer)
        assert found.total == pytest.approx(expected)


def test_a_frame_may_mix_strings_and_lists_of_parts():
    parts = {"role": "user", "content": [{"type": "text", "text": "the cat"}]}
    frame = pd.DataFrame({"chat": [[CHAT[0], parts, *CHAT[2:]]]})
    found = text.score(LM, frame, messages="chat", tokenizer=chat_tokenizer())
    assert found.total == score([CHAT]).total


def test_a_conversation_beyond_2048_tokens_is_one_pass():
    long, lengths = [{"role": "user", "content": prose(1200)}, *CHAT[2:]], []
    with LM.model.embed_tokens.register_forward_hook(lambda *a: lengths.append(a[2].shape[1])):
        result = score([long, CHAT[:2], []])
    assert [each for each in lengths if each > 8] == [result.tokens + result.unscored_tokens - 1]
    assert max(lengths) > 2048
    assert result.empty_documents == 2
    assert not any("user" in passage.text for passage in result.passages)


def test_windows_score_each_of_the_assistants_tokens_once():
    assert score([CHAT], context=9).tokens == score([CHAT]).tokens


def test_files_and_frames_give_the_figures_of_python(tmp_path):
    LM.save_pretrained(tmp_path / "lm")
    chat_tokenizer().save_pretrained(tmp_path / "lm")
    frame = pd.DataFrame({"chat": [CHAT, CHAT[:3]]})
    expected = pytest.approx(score(frame.chat).total)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.chat.map(json.dumps).to_csv(tmp_path / "a.csv")
    for name in "a.jsonl", "a.parquet", "a.csv":
        found = as_json("text", tmp_path / name, "--messages", "chat", "--model", tmp_path / "lm")
        assert found["total"] == expected
    assert text.score(tmp_path / "lm", frame, messages="chat").total == expected
    assert "named with --messages" in refusal("text", tmp_path / "a.jsonl", "--field", "chat")
    plain = saved(tmp_path / "plain")
    assert "no chat template" in refusal(
        "text", tmp_path / name, "--messages", "chat", "--model", plain
    )


@pytest.mark.parametrize(
    ("chat", "template", "message"),
    [
        ("the cat", CHATML, "holds str, not a list of messages"),
        (str(CHAT), CHATML, "not a JSON list. If it is Python's spelling"),
        ([{"role": "assistant", "text": "a"}], CHATML, "needs the keys 'role' and 'content'"),
        (CHAT[:2], CHATML, "no conversation has any words under the role 'assistant'"),
        ([{"role": "user", "content": [{"type": "image"}]}], CHATML, "a part that is not text"),
        (CHAT, "{{ raise_exception('No system role') }}", "document 1: .*No system role"),
    ],
)
def test_bad_conversations_are_named(chat, template, message):
    with pytest.raises(CrossentError, match=message):
        score([chat], template)
