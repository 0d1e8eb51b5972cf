"""`patch` on tiny random models of each family, and on DistilGPT-2."""

import copy
import gc
import inspect
import pickle
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
import transformers
from causal_models import ENCODER_DECODERS, FAMILIES, VOCABULARY, tiny, tiny_encoder_decoder
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from training import labels
from world import Watch

from crossent import CrossentError
from crossent.torch import Head, cross_entropy, distillation_loss, head_of, patch, token_stats
from crossent.torch.lazy import is_deferred

pytestmark = pytest.mark.filterwarnings("error:this patched model")

LABELS = labels(VOCABULARY, 4, 9)
TOKENS = LABELS.clamp(min=3)


def step(model, **inputs):
    model.zero_grad()
    output = model(**{"input_ids": TOKENS, "labels": LABELS} | inputs)
    output.loss.backward()
    return output, [output.loss, *(parameter.grad for parameter in model.parameters())]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_and_gradients_are_the_models_own(family):
    model, patched = tiny(family), patch(tiny(family))
    assert patched.training
    for inputs in [{}, {"num_items_in_batch": torch.tensor(70), "shift_labels": LABELS.flip(0)}]:
        output, found = step(patched, **inputs)
        assert is_deferred(output.logits)
        assert_close(found, step(model, **inputs)[1], rtol=1e-4, atol=1e-5)


def test_generation_saving_copying_and_tied_weights(tmp_path):
    model, patched = tiny("gpt2").eval(), patch(patch(tiny("gpt2"))).eval()
    assert_close(
        *(each.generate(TOKENS, max_new_tokens=4, do_sample=False) for each in (model, patched))
    )
    assert patched.lm_head.weight is patched.transformer.wte.weight
    patched.save_pretrained(tmp_path)
    assert_close(type(model).from_pretrained(tmp_path).state_dict(), model.state_dict())
    twin = copy.deepcopy(patched)
    output, found = step(twin)
    assert is_deferred(output.logits)
    assert patched.lm_head.weight.grad is None
    assert_close(found, step(model)[1], rtol=1e-4, atol=1e-5)


def test_evaluation_gives_its_logits_unless_asked():
    model = tiny("llama").eval()
    with torch.no_grad():
        expected = model(TOKENS, labels=LABELS)
        assert_close(patch(model)(TOKENS, labels=LABELS).logits, expected.logits)
        output = patch(model, eval_logits=False)(TOKENS, labels=LABELS)
    assert output.logits is None
    assert_close(output.loss, expected.loss)


def test_the_vocabulary_may_be_resized_afterwards():
    model, patched = tiny("llama"), patch(tiny("llama"))
    for each in (model, patched):
        torch.manual_seed(1)
        each.resize_token_embeddings(VOCABULARY + 5)
    output, found = step(patched)
    assert is_deferred(output.logits)
    assert_close(found, step(model)[1], rtol=1e-4, atol=1e-5)


def test_a_hook_that_needs_the_logits_brings_them_back_with_one_warning():
    model, patched = tiny("llama"), patch(tiny("llama"))
    patched.lm_head.register_forward_hook(lambda layer, inputs, logits: None)
    assert is_deferred(step(patched)[0].logits)
    for each in (model, patched):
        each.lm_head.register_forward_hook(lambda layer, inputs, logits: logits.sin())
    with pytest.warns(UserWarning, match="after all, since the operation sin reads") as caught:
        found = [step(patched)[1] for _ in range(3)][-1]
    assert len(caught) == 1
    assert_close(found, step(model)[1], rtol=1e-4, atol=1e-5)


def test_a_later_hook_on_the_layers_input_applies():
    model, patched = tiny("llama"), patch(tiny("llama"))
    for each in (model, patched):
        each.lm_head.register_forward_pre_hook(lambda layer, inputs: inputs[0] / 2)
    output, found = step(patched)
    assert is_deferred(output.logits)
    assert_close(found, step(model)[1], rtol=1e-4, atol=1e-5)


def test_a_patched_model_compiles_to_one_graph():
    compiled = torch.compile(patch(tiny("llama")), backend="eager", fullgraph=True)
    output, found = step(compiled, use_cache=False)
    assert is_deferred(output.logits)
    own, expected = step(tiny("llama"))
    assert_close(found, expected, rtol=1e-4, atol=1e-5)
    with pytest.warns(UserWarning, match="builds its logits"):
        assert_close(output.logits.abs(), own.logits.abs())


def test_a_compiled_encoder_decoder_builds_its_logits():
    model = tiny_encoder_decoder("bart")
    compiled = torch.compile(patch(copy.deepcopy(model)), backend="eager")
    with pytest.warns(UserWarning, match="it is compiled"):
        assert_close(step(compiled, use_cache=False)[1], step(model)[1])


def test_patching_in_float64_under_autocast_and_again():
    assert is_deferred(step(patch(tiny("llama").double()))[0].logits)
    with torch.autocast("cpu"):
        model, patched = tiny("gemma2"), patch(tiny("gemma2"))
    for each in (model, patched):
        each.config.final_logit_softcapping = 9.0
    assert_close(step(patch(patched))[1], step(model)[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_trainer_with_gradient_accumulation_and_metrics(tmp_path, smoothing):
    rows = [{"input_ids": x, "labels": y} for x, y in zip(TOKENS, LABELS, strict=True)]

    def train(model):
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            max_steps=3,
            label_smoothing_factor=smoothing,
            learning_rate=0.1,
            optim="sgd",
            use_cpu=True,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=rows,
            compute_metrics=lambda result: {"mean_logit": result.predictions.mean()},
        )
        loss, metrics = trainer.train().training_loss, trainer.evaluate(rows)
        return loss, metrics["eval_loss"], metrics["eval_mean_logit"], model.state_dict()

    assert_close(train(patch(tiny("llama"))), train(tiny("llama")), rtol=1e-4, atol=1e-5)


def test_trainer_evaluates_without_logits_and_predicts_with_them(tmp_path):
    rows = [{"input_ids": x, "labels": y} for x, y in zip(TOKENS, LABELS, strict=True)]
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True)
    ours, theirs = (
        transformers.Trainer(m, arguments) for m in (patch(tiny("llama")), tiny("llama"))
    )
    with Watch() as watch:
        loss = ours.evaluate(rows)["eval_loss"]
    assert (*LABELS.shape, VOCABULARY) not in watch.shapes
    assert loss == pytest.approx(theirs.evaluate(rows)["eval_loss"])
    assert_close(ours.predict(rows).predictions, theirs.predict(rows).predictions)


def ban_a_token(module, inputs, output):
    output.logits[..., 40] = -1e9


def penalise_logits(module, inputs, output):
    if output.loss is not None:
        output.loss = output.loss + output.logits.square().sum()


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda model: model.register_forward_hook(ban_a_token), "__setitem__ reads them"),
        (lambda model: model.register_forward_hook(penalise_logits), "square reads them"),
        (lambda model: model.lm_head.register_forward_hook(lambda m, i, z: z.exp()), "exp reads"),
        (lambda model: setattr(model, "loss_function", lambda logits, **_: logits.sum()), "sum"),
        (lambda model: setattr(model, "get_output_embeddings", lambda: None), "no output layer"),
    ],
)
def test_a_model_that_needs_its_logits_is_refused_and_left_alone(spoil, reason):
    model = tiny("llama")
    spoil(model)
    before, attributes = model(TOKENS, labels=LABELS), dict(vars(model))
    with pytest.raises(CrossentError, match=reason):
        patch(model)
    assert vars(model) == attributes
    assert_close(model(TOKENS, labels=LABELS)[:2], before[:2])


def inputs_of(family):
    if family == "whisper":
        return {"input_features": torch.arange(4 * 4 * 12.0).view(4, 4, 12).sin(), "labels": LABELS}
    return {"input_ids": TOKENS, "labels": LABELS}


def any_tiny(family):
    return tiny(family) if family in FAMILIES else tiny_encoder_decoder(family)


def gradients(loss, model):
    wanted = [each for each in model.parameters() if each.requires_grad]
    return loss, torch.autograd.grad(loss, wanted)


@pytest.mark.parametrize("family", ENCODER_DECODERS)
def test_an_encoder_decoders_loss_and_gradients_are_its_own(family):
    model, patched = tiny_encoder_decoder(family), patch(tiny_encoder_decoder(family))
    output = patched(**inputs_of(family))
    expected = gradients(model(**inputs_of(family)).loss, model)
    assert_close(gradients(output.loss, patched), expected, rtol=1e-4, atol=1e-4)
    assert is_deferred(output.logits)


@pytest.mark.parametrize("direct", [False, True], ids=["called", "past its hooks"])
@pytest.mark.parametrize("family", ["gemma2", "t5"])
def test_z_loss_and_label_smoothing(family, direct):
    model, patched = any_tiny(family), patch(any_tiny(family), z_loss=0.01, label_smoothing=0.2)
    logits, target = model(**inputs_of(family)).logits, LABELS
    if family != "t5":
        logits, target = logits[:, :-1], target[:, 1:]
    expected = F.cross_entropy(logits.mT, target, label_smoothing=0.2)
    expected = expected + 0.01 * logits.logsumexp(-1)[target >= 0].square().mean()
    output = (patched.forward if direct else patched)(**inputs_of(family))
    assert is_deferred(output.logits)
    assert_close(gradients(output.loss, patched), gradients(expected, model), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "logits_of",
    [
        lambda model: model(TOKENS, labels=LABELS).logits,
        lambda model: model.forward(TOKENS, labels=LABELS).logits,
        lambda model: model.forward(TOKENS, decoder_input_ids=TOKENS).logits,
        lambda model: model.lm_head(model.encoder(TOKENS)[0]),
    ],
    ids=["called", "past its hooks", "past its hooks without labels", "part by part"],
)
def test_the_options_are_for_the_models_own_loss_alone(logits_of):
    model, patched = tiny_encoder_decoder("t5"), patch(tiny_encoder_decoder("t5"), z_loss=1)
    logits = [logits_of(each).flatten(0, 1) for each in (patched, model)]
    assert_close(*(F.cross_entropy(each, LABELS.flatten()) for each in logits))


def test_labels_may_be_given_by_position():
    patched = patch(tiny_encoder_decoder("bart"), z_loss=1).eval()
    call = inspect.signature(patched.forward).bind(TOKENS, labels=LABELS)
    call.apply_defaults()
    assert not call.kwargs
    assert_close(patched(*call.args).loss, patched(TOKENS, labels=LABELS).loss)


def test_patching_again_replaces_the_options_even_once_the_loss_function_is_wrapped():
    patched = patch(tiny("llama"), z_loss=1, eval_logits=False)
    own = patched.loss_function
    patched.loss_function = lambda *args, **kwargs: 2 * own(*args, **kwargs)
    output = patch(patched)(TOKENS, labels=LABELS)
    assert is_deferred(output.logits)
    assert_close(output.loss, 2 * tiny("llama")(TOKENS, labels=LABELS).loss)


def test_options_that_cannot_reach_the_loss_are_an_error():
    patched = patch(tiny_encoder_decoder("t5"), label_smoothing=0.1)
    patched.lm_head.register_forward_hook(lambda layer, inputs, logits: logits.sin())
    with warnings.catch_warnings(action="ignore"), pytest.raises(CrossentError, match="z_loss"):
        patched(**inputs_of("t5"))


@pytest.mark.parametrize("options", [{"z_loss": -1}, {"z_loss": "1"}, {"label_smoothing": 1.5}])
def test_options_out_of_range_are_refused(options):
    with pytest.raises(CrossentError, match=f"{next(iter(options))}= must"):
        patch(tiny("llama"), **options)


@pytest.mark.parametrize("prepare", [lambda model: model, patch], ids=["plain", "patched"])
@pytest.mark.parametrize("family", [*FAMILIES, *ENCODER_DECODERS])
def test_head_of_stands_for_the_models_logits(family, prepare):
    model, ours = any_tiny(family), prepare(any_tiny(family))
    expected, found = model(**inputs_of(family)).logits, head_of(ours, **inputs_of(family)).logits()
    assert_close(found, expected, rtol=1e-4, atol=1e-5)
    expected, found = gradients(expected.sin().mean(), model), gradients(found.sin().mean(), ours)
    assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert is_deferred(ours(**inputs_of(family)).logits) == (prepare is patch)


def test_probing_runs_no_layer_and_switches_no_mode():
    model, runs = tiny("llama"), []
    for module in model.model.children():
        module.register_forward_pre_hook(lambda *arguments: runs.append(arguments))
    model.train = runs.append
    random_state = torch.get_rng_state()
    patch(model)
    assert not runs
    assert all(module.training for module in model.modules())
    assert torch.equal(random_state, torch.get_rng_state())


@pytest.mark.parametrize("call", ["training", "no labels", "evaluation"])
def test_logits_read_after_a_step_are_those_from_before_it(call):
    model, patched = tiny("llama"), patch(tiny("llama"))
    with torch.set_grad_enabled(call != "evaluation"):
        output = patched(TOKENS, labels=None if call == "no labels" else LABELS)
    part = output.logits[:, 1:].contiguous()
    (output if call == "training" else patched(TOKENS, labels=LABELS)).loss.backward()
    torch.optim.SGD(patched.parameters(), lr=9).step()
    assert is_deferred(part)
    with warnings.catch_warnings(action="ignore"):
        assert_close((part, output.logits), (model(TOKENS).logits[:, 1:], model(TOKENS).logits))


def test_logits_keep_their_values_whatever_is_done_to_their_inputs():
    patched, expected = patch(tiny("llama")), tiny("llama")(TOKENS).logits
    output = patched(TOKENS, labels=LABELS, output_hidden_states=True)
    patched(TOKENS, labels=LABELS).loss.backward()
    patched.lm_head.weight.data.zero_()  # As the optimisers of bitsandbytes write: unseen.
    output.hidden_states[-1].data.zero_()
    with pytest.warns(UserWarning, match="builds its logits"):
        assert_close(output.logits, expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_logits_may_be_read_outside_the_mode_that_made_them(mode):
    with mode():
        output = patch(tiny("gemma2")).eval()(TOKENS, labels=LABELS)
    assert is_deferred(output.logits)
    assert_close(output.logits, tiny("gemma2")(TOKENS).logits)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    patched = patch(tiny("gemma2"))
    patched.gradient_checkpointing_enable({"use_reentrant": reentrant})
    output, found = step(patched)
    assert is_deferred(output.logits)
    assert_close(found, step(tiny("gemma2"))[1], rtol=1e-4, atol=1e-5)


def test_a_checkpoint_around_the_model_and_a_loss_builds_nothing():
    def run(model):
        def loss(tokens):
            return F.cross_entropy(model(tokens).logits.flatten(0, 1), LABELS.flatten())

        return gradients(checkpoint(loss, TOKENS, use_reentrant=False), model)

    assert_close(run(patch(tiny("gemma2"))), run(tiny("gemma2")), rtol=1e-4, atol=1e-5)


def test_a_function_transform_builds_the_logits():
    def gradient(model):
        def loss(weight):
            call = model, {"lm_head.weight": weight}, TOKENS, {"labels": LABELS}
            return torch.func.functional_call(*call).loss

        return torch.func.grad(loss)(model.lm_head.weight.detach())

    with pytest.warns(UserWarning, match="torch.func"):
        assert_close(gradient(patch(tiny("llama"))), gradient(tiny("llama")))


@pytest.mark.parametrize("direct", [False, True], ids=["called", "past its hooks"])
def test_a_loss_function_of_ones_own_runs_whatever_its_name(direct):
    def doubled(model):
        own = model.loss_function
        model.loss_function = lambda *args, **kwargs: 2 * own(*args, **kwargs)
        model.loss_function.__name__ = own.__name__
        return model

    patched = patch(doubled(tiny("llama")), label_smoothing=0.2)
    output = (patched.forward if direct else patched)(TOKENS, labels=LABELS)
    logits = tiny("llama")(TOKENS).logits[:, :-1]
    assert is_deferred(output.logits)
    assert_close(output.loss, 2 * F.cross_entropy(logits.mT, LABELS[:, 1:], label_smoothing=0.2))


@pytest.mark.parametrize("count", [None, 0, torch.tensor(0)])
def test_a_step_with_nothing_to_predict_costs_nothing(count):
    ignored = torch.full_like(LABELS, -100)
    found = step(patch(tiny("llama")), labels=ignored, num_items_in_batch=count)[1]
    assert not any(each.any() for each in found)


def test_a_sum_over_no_tokens_has_no_gradient_even_once_it_is_divided_by_0():
    patched, ignored = patch(tiny("llama")), torch.full_like(LABELS, -100).flatten()
    loss = F.cross_entropy(patched(TOKENS).logits.flatten(0, 1), ignored, reduction="sum") / 0
    assert not any(each.any() for each in gradients(loss, patched)[1])


def test_logits_whose_weights_changed_unseen_are_an_error():
    patched = patch(tiny("llama"))
    output = patched(TOKENS, labels=LABELS)
    torch.nn.init.zeros_(patched.lm_head.weight)
    with pytest.raises(CrossentError, match="weights have changed"):
        output.logits.max()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "read",
    [
        lambda head: head.logits(),
        lambda head: token_stats(head[:, :-1]).entropy,
        lambda head: distillation_loss(torch.zeros(head.shape), teacher=head),
        lambda head: pickle.loads(pickle.dumps(head.detached())).logits(),
    ],
    ids=["logits", "token_stats", "as a teacher", "pickled"],
)
def test_a_head_from_before_a_step_is_an_error_after_it(read, mode):
    model = tiny("llama")
    with mode():
        head = head_of(model, input_ids=TOKENS)
        assert_close(read(head), read(Head(head.hidden, model.lm_head.weight)))
    step(model)
    torch.optim.SGD(model.parameters(), lr=1).step()
    with pytest.raises(CrossentError, match="weights have changed"):
        read(head)


def test_a_loss_on_head_of_compiles_to_one_graph():
    head = head_of(tiny("gemma2"), input_ids=TOKENS)
    compiled = torch.compile(cross_entropy, backend="eager", fullgraph=True)
    assert_close(compiled(head, LABELS), cross_entropy(head, LABELS))


def test_a_patched_model_is_freed_without_the_garbage_collector():
    model = patch(tiny("llama"))
    step(model)
    gc.collect()
    weight = weakref.ref(model.lm_head.weight)
    del model
    assert weight() is None


def test_distilgpt2():
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("the model could not be downloaded")
    tokens = torch.tensor([[464, 3797, 318, 319, 262, 2603]])
    expected = step(model, input_ids=tokens, labels=tokens)[1]
    output, found = step(patch(model), input_ids=tokens, labels=tokens)
    assert is_deferred(output.logits)
    assert_close(found, expected, rtol=1e-3, atol=1e-3)
