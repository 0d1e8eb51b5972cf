"""`patch` under DDP and FSDP2, against the model as it was on the rows of all the ranks."""

import copy
import functools
import pickle

import pytest
import torch
import torch.nn.functional as F
from causal_models import VOCABULARY, tiny
from torch import distributed
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from training import labels
from transformers.trainer_pt_utils import LabelSmoother
from world import Watch, mine

from crossent import CrossentError
from crossent.torch import head_of, patch, token_stats
from crossent.torch.lazy import is_deferred

WORLD, RANK, RANKS = distributed.group.WORLD, distributed.get_rank(), distributed.get_world_size()
SIZES = {2: [1, 4], 3: [1, 3, 1]}[RANKS]
TOKENS = labels(VOCABULARY, 5, 9, ignored=0)
# In the second step, the first rank has no token to predict.
STEPS = [labels(VOCABULARY, 5, 9), labels(VOCABULARY, 5, 9).index_fill(0, torch.tensor(0), -100)]
CLOSE = {"rtol": 2e-4, "atol": 2e-5}

# The modules that are sharded together with the output layer, or None to leave it to the root.
HEADS = {
    "root": lambda model: None,
    "alone": lambda model: [],
    "norm": lambda model: [model.model.norm],
    "embedding": lambda model: [model.model.embed_tokens],
    "norm and embedding": lambda model: [model.model.norm, model.model.embed_tokens],
}
LAYOUTS = [("root", False), ("root", True), ("alone", False), ("norm", False)]
LAYOUTS += [("embedding", True), ("norm and embedding", True)]


def shard(model, head="alone", **options):
    for layer in model.model.layers:
        fully_shard(layer, **options)
    others = HEADS[head](model)
    if others is not None:
        fully_shard([*others, model.lm_head] if others else model.lm_head, **options)
    return fully_shard(model, **options)


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def train(model, rows=lambda all: mine(all, SIZES)):
    """The loss and the gradients of each step."""
    optimiser, found = torch.optim.SGD(model.parameters(), lr=0.02), []
    for target in STEPS:
        loss = model(input_ids=rows(TOKENS), labels=rows(target)).loss
        loss.backward()
        found += [loss.detach(), *(whole(p.grad) for p in model.parameters() if p.requires_grad)]
        optimiser.step()
        optimiser.zero_grad()
    return found


def alone(model):
    return train(model, lambda all: all)


@functools.cache
def expected(family="llama", tied=False):
    return alone(tiny(family, tie_word_embeddings=tied))


def has_logits(watch):
    """Whether a tensor had a value for each of this rank's tokens and each word."""
    batch = mine(TOKENS, SIZES)
    return bool(watch.shapes & {(*batch.shape, VOCABULARY), (batch.numel(), VOCABULARY)})


def check(model, answer, logits=False, **close):
    with Watch() as watch:
        found = train(model)
    assert_close(found, answer, **CLOSE | close)
    assert has_logits(watch) == logits


def quietly_patched(model, **options):
    random_state = torch.get_rng_state()
    with Watch() as watch:
        assert patch(model, **options) is model
    assert not watch.collectives
    assert torch.equal(random_state, torch.get_rng_state())
    return model


def in_order(first, model, wrap):
    if first == "patch":
        return wrap(quietly_patched(model, group=WORLD))
    return quietly_patched(wrap(model), group=WORLD)


@pytest.mark.parametrize("first", ["patch", "wrap"])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"static_graph": True}])
def test_ddp(options, tied, first):
    wrap = functools.partial(DistributedDataParallel, **options)
    check(in_order(first, tiny("llama", tie_word_embeddings=tied), wrap), expected(tied=tied))


def test_head_of_names_a_static_graph_as_its_obstacle():
    model = DistributedDataParallel(tiny("llama"), static_graph=True)
    with pytest.raises(CrossentError, match="static_graph=True"):
        head_of(model, input_ids=torch.ones(2, 3).long())


@pytest.mark.parametrize(
    ("first", "reshard"),
    {2: [("patch", True), ("wrap", False)], 3: [("patch", False), ("wrap", True)]}[RANKS],
)
@pytest.mark.parametrize(("head", "tied"), LAYOUTS)
def test_fsdp(head, tied, first, reshard):
    wrap = functools.partial(shard, head=head, reshard_after_forward=reshard)
    check(in_order(first, tiny("llama", tie_word_embeddings=tied), wrap), expected(tied=tied))


@pytest.mark.parametrize("family", ["gemma2", "cohere", "phi"])
def test_a_sharded_models_cap_scale_and_bias_are_found(family):
    check(in_order("wrap", tiny(family, tie_word_embeddings=False), shard), expected(family))


@pytest.mark.parametrize("wrap", [DistributedDataParallel, functools.partial(shard, head="norm")])
def test_without_a_group_the_collectives_and_results_are_the_models_own(wrap):
    def watched(model):
        with Watch() as watch:
            model(input_ids=mine(TOKENS, SIZES), labels=mine(STEPS[0], SIZES)).loss.backward()
        return watch, [whole(each.grad) for each in model.parameters()]

    ours, found = watched(quietly_patched(wrap(tiny("llama"))))
    theirs, answer = watched(wrap(tiny("llama")))
    assert_close(found, answer, **CLOSE)
    assert ours.collectives == theirs.collectives != []
    assert has_logits(theirs)
    assert not has_logits(ours)


@pytest.mark.parametrize(("head", "tied"), [("root", True), ("alone", False), ("norm", False)])
def test_mixed_precision(head, tied):
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    model = shard(tiny("llama", tie_word_embeddings=tied), head, mp_policy=policy)
    with Watch() as watch:
        found = train(patch(model, group=WORLD))
    assert not has_logits(watch)
    answer = expected(tied=tied)
    for ours, theirs in zip(found[: len(found) // 2], answer, strict=False):
        assert (ours - theirs).norm() < 0.1 * theirs.norm()
    assert found[0].dtype == torch.float32


@pytest.mark.parametrize("wrap", [DistributedDataParallel, functools.partial(shard, head="norm")])
def test_activation_checkpointing(wrap):
    model = tiny("llama", use_cache=False)
    model.model.layers[0] = checkpoint_wrapper(model.model.layers[0])
    check(in_order("wrap", model, wrap), expected())


@pytest.mark.parametrize("trained", ["lm_head", "model"])
def test_a_part_of_a_sharded_model_may_be_frozen(trained):
    models = [tiny("llama").requires_grad_(False) for _ in range(2)]
    for model in models:
        getattr(model, trained).requires_grad_()
    wrap = functools.partial(shard, head="norm")
    check(in_order("patch", models[0], wrap), alone(models[1]))


@pytest.mark.parametrize("eval_logits", [True, False])
def test_evaluating_and_patching_again_leave_fsdp_ready_to_train(eval_logits):
    policy = MixedPrecisionPolicy(torch.float64)
    model = patch(shard(tiny("llama"), "norm", mp_policy=policy), group=WORLD).eval()
    for _ in range(2):
        quietly_patched(model, group=WORLD, eval_logits=eval_logits)
        with torch.no_grad():
            output = model(input_ids=mine(TOKENS, SIZES), labels=mine(STEPS[0], SIZES))
        assert (output.logits is not None) == eval_logits
        assert_close(output.loss, expected()[0], check_dtype=False, **CLOSE)
    model.reshard()
    check(model.train(), expected(), check_dtype=False)


def test_a_compiled_model_whose_graph_breaks_at_the_sharded_layer():
    model = torch.compile(shard(tiny("llama", use_cache=False), "norm"), backend="eager")
    assert_close(train(patch(model, group=WORLD)), expected(), **CLOSE)
    assert is_deferred(model(input_ids=mine(TOKENS, SIZES), labels=mine(STEPS[0], SIZES)).logits)


def test_a_model_may_be_patched_before_it_has_weights():
    weights = tiny("gemma2", tie_word_embeddings=False)
    model = shard(quietly_patched(copy.deepcopy(weights).to("meta"), group=WORLD))
    model.to_empty(device="cpu")
    with torch.no_grad():
        for ours, theirs in zip(model.parameters(), weights.parameters(), strict=True):
            ours.to_local().copy_(theirs.chunk(RANKS)[RANK])
        for ours, theirs in zip(model.buffers(), weights.buffers(), strict=True):
            ours.copy_(theirs)
    check(model, expected("gemma2"))


def test_a_hook_on_a_sharded_layer_brings_the_logits_back():
    models = [shard(patch(tiny("llama"), group=WORLD)), tiny("llama")]
    for model in models:
        model.lm_head.register_forward_hook(lambda layer, inputs, logits: logits.sin())
    check(models[0], alone(models[1]), logits=True)


WRAPS = [
    functools.partial(DistributedDataParallel, find_unused_parameters=True),
    functools.partial(shard, head="norm"),
]


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("way", ["head_of", "smoother", "read"])
def test_a_loss_outside_a_wrapped_model(wrap, way):
    def gradients(model):
        tokens = mine(TOKENS, SIZES)
        if way == "head_of" and model is ours:
            loss = token_stats(head_of(model, input_ids=tokens), tokens).nll.mean()
        elif way == "smoother":
            loss = LabelSmoother()(model(input_ids=tokens), tokens)
        else:
            loss = F.cross_entropy(model(input_ids=tokens).logits.mT, tokens)
        loss.backward()
        return [whole(each.grad) for each in model.parameters()]

    ours = wrap(tiny("granite") if way == "head_of" else patch(tiny("granite")))
    with Watch() as watch:
        found = gradients(ours)
    assert has_logits(watch) == (way == "read")
    assert_close(found, gradients(wrap(tiny("granite"))), **CLOSE)


def test_a_learnt_scale_is_refused_and_the_sharded_model_left_alone():
    def scaled(module, inputs, output):
        output.logits = output.logits * module.model.norm.weight[0]

    model = shard(tiny("llama"))
    with model.register_forward_hook(scaled), pytest.raises(CrossentError, match="mul reads"):
        patch(model)
    assert_close(alone(model), expected(), **CLOSE)


def test_a_group_is_refused_where_the_models_loss_is_not_a_mean():
    def summed(logits, labels, **others):
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum") / 7

    model = tiny("llama")
    model.loss_function = summed
    with pytest.raises(CrossentError, match="reduces the tokens in its own way"):
        patch(model, group=WORLD)(input_ids=TOKENS, labels=STEPS[0])


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_keeps_the_group(copied):
    check(DistributedDataParallel(copied(patch(tiny("llama"), group=WORLD))), expected())
