"""Each of these fails if PyTorch changes the private part that a function relies on."""

import pytest

torch = pytest.importorskip("torch")

from torch import distributed, nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from world import LOOPBACK  # noqa: E402

from crossent.internals import torch as internals  # noqa: E402


def seen_by(transform, question):
    """What `question` says of the tensor that a transform passes to its function."""
    answers = []
    transform(lambda x: answers.append(question(x)) or x.sum())(torch.ones(2))
    return answers[0]


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.vmap])
def test_function_transforms_are_noticed(transform):
    assert seen_by(transform, lambda x: internals.is_transformed())
    assert not seen_by(transform, internals.is_concrete)
    assert not internals.is_transformed()


def test_forward_mode_is_noticed():
    with forward_ad.dual_level():
        assert internals.is_transformed()


def test_a_traced_tensor_is_not_concrete():
    class Asks(nn.Module):
        def forward(self, x):
            answers.append(internals.is_concrete(x))
            return x + 1

    answers = [internals.is_concrete(torch.ones(2))]
    torch.export.export(Asks(), (torch.ones(2),), strict=False)
    assert answers == [True, False]


@pytest.mark.parametrize("batched", [False, True])
def test_batched_gradients_are_noticed(batched):
    x, answers = torch.ones(2, requires_grad=True), []
    y = 2 * x
    y.register_hook(lambda grad: answers.append(internals.is_batched_gradient(grad)))
    torch.autograd.grad(y, x, torch.eye(2) if batched else torch.ones(2), is_grads_batched=batched)
    assert answers == [batched]


def test_an_assertion_survives_compiling():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def positive(x):
        internals.assert_in_graph((x > 0).all(), "not positive")
        return x + 1

    positive(torch.ones(2))
    with pytest.raises(RuntimeError, match="not positive"):
        positive(torch.zeros(2))


def test_views_and_compiled_modules_lead_to_their_originals():
    layer = nn.Linear(2, 3)
    assert internals.view_base(layer.weight.T) is internals.view_base(layer.weight) is layer.weight
    assert internals.uncompiled(torch.compile(layer)) is internals.uncompiled(layer) is layer


def test_the_tables_are_those_that_a_module_uses():
    layer = nn.BatchNorm1d(2, affine=False)
    before, after = layer.register_forward_pre_hook(print), layer.register_forward_hook(print)
    internals.forward_pre_hooks(layer)[before.id] = lambda module, args: torch.ones(3, 2)
    internals.forward_hooks(layer)[after.id] = lambda module, args, output: args[0].sum()
    assert layer(None) == 6


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK["GLOO_SOCKET_IFNAME"])
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield distributed.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


def test_what_fsdp_does_to_a_model_is_noticed(one_rank):
    from torch.distributed.fsdp import fully_shard

    model = nn.Sequential(nn.Linear(2, 2))
    asked = [(internals.is_under_fsdp, model), (internals.is_under_fsdp, model[0])]
    assert not any(question(each) for question, each in asked)
    assert not internals.is_dtensor(model[0].weight)
    assert not internals.is_from_distributed(type(model))
    fully_shard(model, mesh=one_rank)
    assert all(question(each) for question, each in asked)
    assert internals.is_dtensor(model[0].weight)
    hooks = [*internals.forward_pre_hooks(model).values(), *internals.forward_hooks(model).values()]
    assert [internals.is_from_distributed(each) for each in (type(model), *hooks)] == [True] * 3


def test_a_replicated_module_is_noticed(one_rank):
    from torch.distributed._composable.replicate_with_fsdp import replicate

    mesh = distributed.init_device_mesh("cpu", (1,), mesh_dim_names=("replicate",))
    assert internals.is_under_fsdp(replicate(nn.Linear(2, 2), mesh=mesh))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_multiplies_plain_and_packed_weights():
    inputs, layer = torch.randn(5, 16), nn.Linear(16, 32).requires_grad_(False)
    for weight in (layer.weight, internals.onednn_pack(layer.weight, 5)):
        torch.testing.assert_close(
            internals.onednn_linear(inputs, weight, layer.bias), layer(inputs)
        )


def test_a_tensor_without_storage_acts_as_a_plain_one_without_its_overrides():
    class Absent(torch.Tensor):
        __torch_function__ = __torch_dispatch__ = classmethod(lambda *arguments: "overridden")

    tensor = internals.without_storage(Absent, (2**20, 2**20), torch.half, torch.device("cpu"))
    assert tensor.shape == "overridden"
    with internals.without_overrides():
        assert (tensor.shape, tensor.dtype) == ((2**20, 2**20), torch.half)


def test_a_view_shares_the_version_of_its_tensor():
    tensor = torch.ones(2)
    before = internals.version(view := tensor.view(2))
    tensor.zero_()
    assert internals.version(view) > before


@pytest.mark.parametrize("option", ["find_unused_parameters", "static_graph"])
def test_ddps_step_on_the_outputs_is_noticed(one_rank, option):
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2), **{option: True})
    output = model(torch.ones(2))
    assert internals.is_ddp_identity(output.grad_fn) == (option != "static_graph")
    assert not internals.is_ddp_identity((2 * output).grad_fn)


def test_the_hook_of_tensor_parallelism_is_noticed(one_rank):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    split = parallelize_module(nn.Linear(2, 2), one_rank, ColwiseParallel())
    for layer in (split, fully_shard(nn.Linear(2, 2), mesh=one_rank)):
        (hook,) = internals.forward_hooks(layer).values()
        assert internals.is_from_tensor_parallelism(hook) == (layer is split)


def test_the_forward_pass_of_a_function_is_noticed():
    class Asks(torch.autograd.Function):
        @staticmethod
        def forward(ctx):
            return internals.is_in_autograd_function()

    assert Asks.apply()
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            assert not internals.is_in_autograd_function()


def test_saved_tensor_hooks_may_be_set_aside():
    packed, x = [], torch.ones(2, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(packed.append, print):
        with internals.without_saved_tensor_hooks():
            x.exp()
        x.sin()
    assert len(packed) == 1


def test_a_function_may_run_once_as_a_graph_is_traced():
    calls = []
    note = internals.while_tracing(lambda: calls.append(1))
    compiled = torch.compile(lambda x: note() or x + 1, backend="eager", fullgraph=True)
    for _ in range(3):
        compiled(torch.ones(2))
    assert calls == [1]
