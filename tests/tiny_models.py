"""Tiny random language models and tokenizers, and plain ways to score with them."""

import copy
import random
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

WORDS = ["the", "cat", "sat", "on", "a", "mat.", "It", "hasn't", "naïve", "12345", "rain,"]
WORDS += ["snow\n\n", "and\r\n", "猫", "🙂", "then", "", "so"]
START, STOP = "<s>", "</s>"
LLAMA = {"intermediate_size": 24, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {},
    "llama": LLAMA,
    "gemma2": LLAMA | {"head_dim": 8, "final_logit_softcapping": 3.0},
    "cohere": LLAMA | {"logit_scale": 0.3},
    "phi": LLAMA,
    "mixtral": LLAMA,
    "bloom": {},
    "mamba": {},
    "bert": {"intermediate_size": 24},
}


def prose(words, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


@cache
def tokenizer(kind="bytes"):
    """Byte-level BPE, as GPT-2's; or `pieces`, which adds a space and a start token, as Llama's."""
    backend = Tokenizer(models.BPE(unk_token=None if kind == "bytes" else "<unk>"))
    settings = {"special_tokens": [START, STOP], "show_progress": False}
    if kind == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        settings |= {"vocab_size": 285, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="first")
        backend.post_processor = processors.TemplateProcessing(
            single=f"{START} $A", special_tokens=[(START, 0)]
        )
        settings |= {"vocab_size": 70, "special_tokens": [START, STOP, "<unk>"]}
    backend.train_from_iterator(
        [prose(500).replace("猫", "a" * 8)], trainers.BpeTrainer(**settings)
    )
    unknown = {} if kind == "bytes" else {"unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=START, eos_token=STOP, **unknown
    )


CHATML = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def chat_tokenizer(template=CHATML):
    chatty = copy.deepcopy(tokenizer())
    chatty.chat_template = template
    return chatty


def model(family="gpt2", seed=0, kind="bytes", **changes):
    torch.manual_seed(seed)
    sizes = {
        "vocab_size": len(tokenizer(kind)),
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 32,
        "initializer_range": 0.5,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    config = transformers.AutoConfig.for_model(family, **sizes | FAMILIES[family] | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def saved(folder, kind="bytes", **settings):
    """A folder that holds a model and its tokenizer."""
    transformers.logging.disable_progress_bar()
    model(kind=kind, **settings).save_pretrained(folder)
    tokenizer(kind).save_pretrained(folder)
    return folder


def ids_of(text, kind="bytes"):
    return tokenizer(kind).encode(text, add_special_tokens=False, split_special_tokens=True)


@torch.no_grad()
def log_probabilities(lm, ids):
    """The model's own forecast after each token, in float64."""
    return lm(torch.tensor([ids])).logits[0].double().log_softmax(-1)


def rolling_forecasts(lm, ids, context=32, stride=32):
    """The forecast of each token, after a start token, from the first full window that has it."""
    sequence, rows = [0, *ids], []
    for end in [*range(context, len(ids), stride), len(ids)]:
        window = log_probabilities(lm, sequence[max(0, end - context) : end])
        rows.extend(window[len(rows) - end :])
    return torch.stack(rows)


def surprises(forecasts, ids):
    return -forecasts[range(len(ids)), ids]


def trained(family="llama", kind="bytes"):
    """A model that has learnt enough of `prose` to beat xz. Leave it as it is."""
    return _trained(family, kind)


@cache
def _trained(family, kind):
    sizes = {"hidden_size": 32, "max_position_embeddings": 128, "initializer_range": 0.05}
    if family == "gemma2":
        sizes |= {"final_logit_softcapping": 20.0, "sliding_window": 16, "num_hidden_layers": 2}
    lm = model(family, kind=kind, **sizes)
    ids = torch.tensor(ids_of(prose(4000, seed=99), kind))
    optimiser = torch.optim.Adam(lm.parameters(), 0.02)
    for starts in torch.randint(len(ids) - 128, (120, 3, 1)):
        batch = ids[starts + torch.arange(128)].index_fill(1, torch.tensor(0), 0)
        torch.nn.functional.cross_entropy(lm(batch).logits[:, :-1].mT, batch[:, 1:]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return lm
