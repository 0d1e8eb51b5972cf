"""`patch` and `head_of` under tensor parallelism, against the whole model in one process."""

import pytest
import torch
import transformers
from causal_models import tiny
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close
from training import labels
from world import Watch

from crossent import CrossentError
from crossent.torch import head_of, patch, token_stats
from crossent.torch.lazy import is_deferred

pytestmark = pytest.mark.filterwarnings("error:this patched model")

RANKS = distributed.get_world_size()
MESH = init_device_mesh("cpu", (RANKS,))
WORDS = 101  # No number of ranks shares them evenly.
LABELS = labels(WORDS, 4, 9)
TOKENS = LABELS.clamp(min=3)
CLOSE = {"rtol": 2e-4, "atol": 2e-5}
STYLES = {
    "gathered": lambda: ColwiseParallel(output_layouts=Replicate()),
    "for loss_parallel": lambda: ColwiseParallel(output_layouts=Shard(-1), use_local_output=False),
}


def whole_model(family="llama", **options):
    return tiny(family, **{"vocab_size": WORDS, "tie_word_embeddings": False} | options)


def split(model, style="gathered", mesh=MESH):
    return parallelize_module(model, mesh, {"lm_head": STYLES[style]()})


def gradients(model):
    grads = [each.grad for each in model.parameters()]
    return [each.full_tensor() if isinstance(each, DTensor) else each for each in grads]


def step(model, loss=lambda model: model(TOKENS, labels=LABELS).loss):
    """The loss and the gradients, and whether any tensor had words for several tokens."""
    with Watch() as watch:
        (value := loss(model)).backward()
    widths = {WORDS, -(-WORDS // RANKS)}
    built = any(shape[:2] == TOKENS.shape and shape[-1] in widths for shape in watch.shapes)
    return [value, *gradients(model)], built


def check(model, answer, *loss, builds=False):
    found, built = step(model, *loss)
    assert_close(found, step(answer, *loss)[0], **CLOSE)
    assert built == builds


@pytest.mark.parametrize("first", ["patch", "split"])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("family", ["gemma2", "phi"])
def test_the_loss_and_gradients_are_the_whole_models(family, style, first):
    model, options = whole_model(family), {"z_loss": 0.01, "label_smoothing": 0.1}
    if first == "patch":
        model = split(patch(model, **options), style)
    else:
        model = patch(split(model, style), **options)
    check(model, patch(whole_model(family), **options))


def test_head_of():
    def loss(model):
        stats = token_stats(head_of(model, input_ids=TOKENS)[:, :-1], LABELS[:, 1:])
        return (stats.nll - stats.entropy).mean()

    check(split(whole_model("granite")), whole_model("granite"), loss)


def test_reading_the_logits_gathers_them():
    def loss(model):
        output = model(TOKENS, labels=LABELS)
        return output.loss + output.logits.sin().mean() + output.logits.argmax(-1).sum()

    with pytest.warns(UserWarning, match="sin reads them"):
        check(patch(split(whole_model("phi"))), whole_model("phi"), loss, builds=True)


def test_evaluating_and_generating():
    ours, model = patch(split(whole_model())).eval(), whole_model().eval()
    with torch.no_grad():
        output, expected = (each(TOKENS, labels=LABELS) for each in (ours, model))
        assert is_deferred(output.logits)
        assert not is_deferred(ours(TOKENS).logits)
    assert_close(output[:2], expected[:2], **CLOSE)
    options = {"max_new_tokens": 2, "do_sample": False}
    assert_close(ours.generate(TOKENS, **options), model.generate(TOKENS, **options))


@pytest.mark.parametrize("tied", [False, True])
def test_transformers_own_tensor_parallelism(tmp_path, tied):
    sizes = {"hidden_size": 24, "num_attention_heads": 6, "num_key_value_heads": 6}
    model = whole_model(vocab_size=WORDS + 1, tie_word_embeddings=tied, **sizes)
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    config = transformers.distributed.DistributedConfig(tp_size=RANKS)
    ours = patch(type(model).from_pretrained(tmp_path, distributed_config=config)).train()
    assert isinstance(ours.lm_head.weight, DTensor)
    assert is_deferred(ours(TOKENS, labels=LABELS).logits)
    assert_close(step(ours)[0], step(model)[0], rtol=1e-3, atol=1e-4)
    with torch.no_grad():
        assert_close(*(each(TOKENS, labels=LABELS)[:2] for each in (ours, model)), **CLOSE)


def test_a_layer_that_is_split_by_feature_builds_its_logits():
    model = patch(whole_model(hidden_size=24))
    parallelize_module(model, MESH, {"lm_head": RowwiseParallel(input_layouts=Replicate())})
    with pytest.warns(UserWarning, match="not a plain Linear split by word"):
        check(model, whole_model(hidden_size=24), builds=True)


def test_ranks_with_other_tokens_are_refused():
    with pytest.raises(CrossentError, match="hold different tokens"):
        patch(split(whole_model()))(TOKENS + distributed.get_rank() % 2 * -1, labels=LABELS)


@pytest.mark.parametrize("by_data", [1] + [2] * (RANKS == 4))
def test_with_a_group_and_fsdp(by_data):
    mesh = init_device_mesh("cpu", (by_data, RANKS // by_data), mesh_dim_names=("data", "words"))
    rows = torch.arange(4).tensor_split([1][: by_data - 1])[mesh.get_local_rank("data")]
    # FSDP takes a split weight only if its shards are even.
    model = split(whole_model(vocab_size=120), mesh=mesh["words"])
    fully_shard(model.lm_head, mesh=mesh["data"])
    patch(fully_shard(model, mesh=mesh["data"]), group=mesh.get_group("data"))
    output = model(TOKENS[rows], labels=LABELS[rows])
    output.loss.backward()
    assert is_deferred(output.logits)
    assert_close([output.loss, *gradients(model)], step(whole_model(vocab_size=120))[0], **CLOSE)
