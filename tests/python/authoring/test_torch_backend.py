"""`torch.compile(backend="opsmith")` against eager mode."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import opsmith.torch
from opsmith.torch import _segment, fallbacks

CLOSE = {"atol": 2e-4, "rtol": 2e-4}


@pytest.fixture(autouse=True)
def sessions(monkeypatch):
    torch._dynamo.reset()
    torch.manual_seed(0)
    fallbacks(clear=True)
    made, session = [], _segment.InferenceSession
    monkeypatch.setattr(_segment, "InferenceSession", lambda *given: made.append(session(*given)) or made[-1])
    return made


def compiled(function, **options):
    return torch.compile(function, backend="opsmith", fullgraph=True, **options)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm, self.mix, self.out = (
            nn.Embedding(50, 32),
            nn.LayerNorm(32),
            nn.Linear(32, 64),
            nn.Linear(32, 50),
        )

    def forward(self, ids):
        x = self.words(ids)
        q, k, v = (
            y.unflatten(-1, (-1, 8)).transpose(1, 2) for y in self.mix(self.norm(x)).split([32, 16, 16], -1)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        logits = self.out(functional.gelu(x + mixed.transpose(1, 2).flatten(2)))
        return functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


def convolutions():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(
            nn.Conv2d(8, 8, 3, padding=1, groups=4),
            nn.GroupNorm(2, 8),
            nn.SiLU(),
            nn.ConvTranspose2d(8, 4, 2, 2),
        ),
        *(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)),
    )


MODELS = {
    "attention": (Attention, lambda n: torch.randint(50, (n, 2 * n + 3))),
    "convolutions": (convolutions, lambda n: torch.randn(n, 3, 20, 24)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_as_in_eager_mode(name):
    make, data = MODELS[name]
    models = [make()]
    models.append(copy.deepcopy(models[0]))
    runs = [compiled(models[0]), models[1]]
    optimisers = [torch.optim.SGD(model.parameters(), 0.1) for model in models]
    for _ in range(3):
        x = data(4)
        for run, optimiser in zip(runs, optimisers, strict=True):
            optimiser.zero_grad()
            run(x).square().mean().backward()
            optimiser.step()
    assert_close(models[0].state_dict(), models[1].state_dict(), **CLOSE)
    assert not fallbacks()


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_symbolic_sizes_stay_symbolic(name, sessions):
    make, data = MODELS[name]
    model = make().eval()
    run = compiled(model, dynamic=True)
    for n in (5, 2, 7):
        assert_close(run(x := data(n)), model(x), **CLOSE)
    assert len(sessions) == 1 and not fallbacks()


def test_a_size_may_be_only_a_number():
    run = compiled(lambda x, n: torch.arange(n) * x.sum() + x.shape[0], dynamic=True)
    for n in (3, 8):
        assert_close(run(torch.ones(n + 1), n), torch.arange(n) * (n + 1.0) + n + 1)


@torch.no_grad()
def test_parameters_are_packed_again_when_they_change(sessions):
    model, x = nn.Linear(64, 64), torch.randn(8, 64)
    run = compiled(model)
    changes = [
        lambda: None,
        lambda: model.weight[5, 7].add_(1),
        lambda: model.weight.data.mul_(2),
        lambda: model.load_state_dict(nn.Linear(64, 64).state_dict()),
        lambda: setattr(model, "weight", nn.Parameter(-model.weight)),
    ]
    for change in changes * 3:
        change()
        assert_close(run(x), model(x), **CLOSE)
    assert len(sessions) == 3  # While they keep changing, they are read as inputs.
    for _ in range(40):
        assert_close(run(x), model(x), **CLOSE)
    assert len(sessions) == 4


def test_strides_views_and_mutation_are_as_in_eager_mode():
    def function(x, y):
        x[1:, ::2].mul_(2)
        z = y.relu()
        return x.T, z, z[:, 1], (x + 1).T.exp()

    arguments = [torch.randn(4, 6), torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)]
    copies = [x.clone() for x in arguments]
    ours = compiled(function)(*arguments)
    assert_close((ours, arguments), (function(*copies), copies), check_stride=True)
    ours[2].zero_()
    assert not ours[1][:, 1].any() and ours[0].data_ptr() == arguments[0].data_ptr()


def test_what_it_lacks_runs_in_pytorch_and_is_listed():
    def function(x):
        return functional.dropout(torch.lgamma(x + 3), 0.5).sum() * torch.rand(2) + torch.fft.fft(x).abs()[:2]

    results = []
    for run in (compiled(function), function):
        torch.manual_seed(1)
        results.append(run(torch.linspace(0, 1, 9)))
    assert_close(*results)
    listed = "\n".join(map(str, opsmith.torch.fallbacks()))
    assert (
        "aten.lgamma.default: opsmith has no formula for it" in listed and "test_torch_backend.py:" in listed
    )


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(opsmith.Error, match="index out of range"):
        compiled(nn.Embedding(4, 2))(torch.tensor([1, 4]))


@torch.no_grad()
def test_a_users_operator_fuses_with_its_neighbours(sessions):
    snake, layer = opsmith.torch.operator(lambda x: x + opsmith.dsl.sin(x) ** 2), nn.Linear(32, 64)
    x = torch.randn(16, 32)
    assert_close(
        compiled(lambda x: snake(layer(x)).relu())(x), (layer(x) + layer(x).sin() ** 2).relu(), **CLOSE
    )
    assert len(sessions[0].explain()["kernels"]) == 1
