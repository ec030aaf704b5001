"""In this process, which stays portable. The reference is its float64, which test_opinfo checks."""

import copy
import hashlib
import math
import random
import runpy
import threading
from pathlib import Path

import mpmath
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainback
from trainback._adapters.torch import portable


@pytest.fixture(autouse=True)
def portable_and_seeded():
    portable.install()
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def with_gradients(function, inputs):
    leaves = [it.detach().requires_grad_() for it in inputs]
    y = function(*leaves)
    return [
        y.detach(),
        *torch.autograd.grad(
            y, leaves, (torch.arange(y.numel()) % 5 - 2.0).view(y.shape).to(y.dtype)
        ),
    ]


def expect_right_on_any_threads(function, reference, *inputs):
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(with_gradients(function, inputs))
    for one, other, exact in zip(
        *results, with_gradients(reference, [it.double() for it in inputs]), strict=True
    ):
        assert one.numpy().tobytes() == other.numpy().tobytes()
        assert (one - exact).abs().max() <= 1e-5 * exact.abs().max()


def test_the_bits_of_version_1():
    """They were recorded with PyTorch 2.13. A change that moves them needs a new version."""
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.SiLU(),
        nn.MaxPool2d(2),
        nn.Flatten(2),
        nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True),
        nn.Flatten(),
        nn.Linear(128, 5),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=10)
    for _ in range(5):
        optimizer.zero_grad()
        F.cross_entropy(model(torch.randn(6, 3, 8, 8)), torch.randint(5, (6,))).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    weights = b"".join(it.numpy().tobytes() for it in model.state_dict().values())
    assert (portable.VERSION, hashlib.sha256(weights).hexdigest()[:16]) == (1, "4be10bc786f3a3a5")


@pytest.mark.parametrize(("queries", "keys"), [(300, 300), (130, 70), (45, 1100)])
@pytest.mark.parametrize("kind", ["plain", "causal", "masked"])
def test_attention_over_several_slabs(queries, keys, kind):
    mask = torch.rand(2, 1, queries, keys) < 0.7 if kind == "masked" else None
    if mask is not None:
        mask[0, 0, 3] = False

    def attend(q, k, v):
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=kind == "causal", enable_gqa=True
        )

    def by_its_definition(*inputs):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return attend(*inputs)

    q, k, v = torch.randn(2, queries, 4, 6).transpose(1, 2), *torch.randn(2, 2, 2, keys, 6)
    expect_right_on_any_threads(attend, by_its_definition, q, k, v)


@pytest.mark.parametrize(
    ("size", "channels", "groups"), [(23, 6, 1), (3, 130, 1), (9, 20, 2), (9, 20, 20)]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolution_of_many_patches(size, channels, groups, layout):
    def convolve(x, weight, bias):
        y = F.conv2d(x, weight, bias, padding=1, groups=groups)
        assert y.is_contiguous(memory_format=layout)
        return y

    def by_its_definition(x, weight, bias):
        patches = F.unfold(x, 3, padding=1).unflatten(1, (groups, -1))
        return (weight.view(groups, 20 // groups, -1) @ patches).view(5, 20, size, size) + bias[
            :, None, None
        ]

    x = torch.randn(5, channels, size, size).to(memory_format=layout)
    weight = torch.randn(20, channels // groups, 3, 3)
    expect_right_on_any_threads(convolve, by_its_definition, x, weight, torch.randn(20))


ROWS = torch.arange(40000) * 7 % 11
LARGE = {
    "sum": lambda x: x.sum((0, 2)) + x.mean(),
    "std": lambda x: x.std(1) + x.transpose(0, 2).norm(),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "channels last": lambda x: F.batch_norm(x.transpose(1, 2), None, None, training=True),
    "softmax": lambda x: x.log_softmax(1) + F.layer_norm(x, [200]),
    "product": lambda x: x.view(-1, 20).T @ x.view(-1, 20),
    "repeated indices": lambda x: x.view(-1)[ROWS] + x.view(-1, 2)[ROWS].sum(1),
    "broadcast": lambda x: (x.permute(2, 0, 1) + x[0, 0, :, None, None]).tanh(),
}


@pytest.mark.parametrize("name", LARGE)
def test_inputs_that_threads_share(name):
    expect_right_on_any_threads(LARGE[name], LARGE[name], torch.randn(3, 300, 200) + 0.5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.Adam, {"weight_decay": 0.1, "maximize": True}),
        (torch.optim.AdamW, {"amsgrad": True}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (torch.optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1}),
    ],
)
def test_a_fused_optimizer_follows_the_plain_one(kind, options):
    fused = torch.randn(4, 3, 5, 5).to(memory_format=torch.channels_last)
    plain = fused.double()
    optimizers = kind([fused], 0.1, fused=True, **options), kind([plain], 0.1, **options)
    for _ in range(4):
        fused.grad = torch.randn_like(fused)
        plain.grad = fused.grad.double()
        for optimizer in optimizers:
            optimizer.step()
    assert (fused - plain).abs().max() < 1e-5


D = torch.distributions
DISTRIBUTIONS = [
    D.Uniform(-1.0, 3.0),
    D.Normal(1.0, 2.0),
    D.Bernoulli(0.3),
    D.Exponential(2.0),
    D.Gamma(0.4, 2.0),
    D.Beta(2.0, 0.5),
    D.LogNormal(0.0, 0.3),
]


@pytest.mark.parametrize("distribution", DISTRIBUTIONS, ids=lambda it: type(it).__name__)
def test_draws_have_their_distributions_moments(distribution):
    draws = distribution.sample((20000,))
    assert abs(draws.mean() - distribution.mean) < 4 * distribution.stddev / 20000**0.5
    assert abs(draws.std() / distribution.stddev - 1) < 0.05


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_follows_its_weights(replacement):
    weights = torch.tensor([0.0, 1, 3, 0, 4, 0])
    shares = (
        torch.multinomial(weights.expand(20000, -1), 2, replacement)[:, 0].bincount(minlength=6)
        / 20000
    )
    assert (shares - weights / 8).abs().max() < 0.015 and not shares[weights == 0].any()


def test_the_generator_is_the_whole_random_state():
    layer, x = nn.Sequential(nn.Linear(9, 9), nn.Dropout(0.25)), torch.ones(900, 9)
    state = torch.get_rng_state()
    plain = with_gradients(layer, [x])
    assert abs((plain[0] == 0).float().mean() - 0.25) < 0.02
    torch.set_rng_state(state)
    again = with_gradients(
        lambda it: torch.utils.checkpoint.checkpoint(layer, it, use_reentrant=False), [x]
    )
    assert all(map(torch.equal, plain, again))
    own = torch.Generator().manual_seed(1)
    assert torch.equal(torch.randn(5, generator=copy.deepcopy(own)), torch.randn(5, generator=own))


@pytest.mark.parametrize(
    "name", ["exp", "log", "log10", "log1p", "cos", "tan", "tanh", "asinh", "atan", "erf", "pow"]
)
def test_pythons_math_is_rounded_correctly(name):
    """The C library's is not, in about one case of a thousand."""
    draw = random.Random(name).uniform
    function = (lambda x, y: x**y) if name == "pow" else getattr(math, name)
    with mpmath.workprec(130):
        for _ in range(1500):
            inputs = [10 ** draw(-3, 2) for _ in range(2 if name == "pow" else 1)]
            assert function(*inputs) == float(
                getattr(mpmath, "power" if name == "pow" else name)(*inputs)
            )


def test_pythons_math_keeps_its_errors_and_exact_results():
    ten = 10.0
    assert (ten**-3, ten**22, (-ten) ** 3, math.log10(1000), math.cos(math.pi)) == (
        1e-3,
        1e22,
        -1000,
        3,
        -1,
    )
    assert math.sin(1e22) == -0.8522008497671888
    for wrong, error in [(lambda: ten**400, OverflowError), (lambda: math.log(-1), ValueError)]:
        with pytest.raises(error):
            wrong()


def test_an_unknown_operator_is_refused_with_its_line_on_any_thread():
    errors = []

    def transform():
        try:
            torch.fft.rfft(torch.ones(4))
        except trainback.Error as error:
            errors.append(str(error))

    thread = threading.Thread(target=transform)
    thread.start()
    thread.join()
    line = transform.__code__.co_firstlineno + 2
    assert (
        f"aten::_fft_r2c on float32 tensors is not portable, at test_portable_mode.py:{line}"
        in errors[0]
    )


def test_a_wrong_call_gets_pytorchs_own_error():
    with pytest.raises(
        RuntimeError, match=r"mat1 and mat2 shapes cannot be multiplied \(2x3 and 4x5\)"
    ):
        nn.Linear(4, 5)(torch.ones(2, 3))
    with pytest.raises(RuntimeError, match="more than one element of the written-to tensor"):
        torch.ones(1).expand(3).add_(1)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        F.binary_cross_entropy(torch.tensor([2.0]), torch.ones(1))


def test_numbers_keep_pytorchs_rules_for_types():
    byte, half = torch.tensor(5, dtype=torch.uint8), torch.ones((), dtype=torch.bfloat16)
    results = [byte / 256, byte - 6, byte * 0.5, half * 3, 2 - half, torch.tensor([True]) + 1]
    assert [(it.item(), str(it.dtype)[6:], it.dim()) for it in results] == [
        (5 / 256, "float32", 0),
        (255, "uint8", 0),
        (2.5, "float32", 0),
        (3, "bfloat16", 0),
        (1, "bfloat16", 0),
        (2, "int64", 1),
    ]


def test_a_number_may_stand_beside_integers():
    powers = 2 ** torch.arange(4)
    assert powers.dtype is torch.int64 and powers.tolist() == [1, 2, 4, 8]
    assert torch.equal(torch.xlogy(2, powers), 2 * powers.log())


def test_a_multivariate_normal_has_its_density():
    covariance = torch.tensor([[2.0, 1], [1, 2]])
    density = D.MultivariateNormal(torch.zeros(2), covariance).log_prob(torch.tensor([1.0, -1]))
    assert density.item() == pytest.approx(-1 - math.log(2 * math.pi * math.sqrt(3)))
    with pytest.raises(torch.linalg.LinAlgError, match="order 2 is not positive"):
        torch.linalg.cholesky(covariance - 1.5 * torch.eye(2))


def test_least_squares_as_torchvision_asks_for_them():
    a, x = torch.randn(8, 8, dtype=torch.float64), torch.randn(8, dtype=torch.float64)
    assert (torch.linalg.lstsq(a, a @ x, driver="gels").solution - x).abs().max() < 1e-12


def test_lanczos_resizing_is_pillows():
    pillow = pytest.importorskip("PIL.Image")
    image = torch.rand(1, 1, 23, 9)
    ours = F.interpolate(image, (10, 14), mode="lanczos", antialias=True)
    theirs = pillow.fromarray(image[0, 0].numpy()).resize((14, 10), pillow.Resampling.LANCZOS)
    assert abs(ours[0, 0].numpy() - theirs).max() < 1e-5


def test_an_input_may_overlap_the_output():
    x = torch.arange(100000.0)
    pairs = x.view(-1, 2)
    pairs[:, 0] += pairs[:, 1]
    assert torch.equal(pairs[:, 0], torch.arange(50000) * 4.0 + 1)


def test_rotations_by_complex_numbers():
    x, angle = torch.randn(40, 2, requires_grad=True), torch.randn(40)
    y = torch.view_as_real(torch.view_as_complex(x) * torch.polar(torch.ones(40), angle))
    assert torch.equal((angle + 2j).imag, torch.full((40,), 2.0))
    assert torch.equal(y[:, 0], x[:, 0] * angle.cos() - x[:, 1] * angle.sin())
    assert torch.equal(torch.autograd.grad(y[:, 0].sum(), x)[0][:, 1], -angle.sin())


def test_compiled_code_keeps_the_bits():
    model, x = nn.Sequential(nn.Linear(30, 30), nn.GELU(), nn.LayerNorm(30)), torch.randn(9, 30)
    assert torch.equal(torch.compile(model)(x), model(x))
    with (
        torch.compiler.set_stance("default"),
        pytest.raises(Exception, match="compile is not portable"),
    ):
        torch.compile(model)(x)


def test_the_docs_list_the_operators_of_the_code(capsys):
    root = Path(__file__).parents[3]
    runpy.run_path(root / "scripts/list-operators")
    assert capsys.readouterr().out == (root / "docs/operators.md").read_text()
