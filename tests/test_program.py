"""The batched evaluator against PyTensor's own, on values and gradients."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.sparse as sp
from pytensor.compile.mode import Mode

from bayeslm.numerics import linalg
from bayeslm.numerics.matrices import multiply
from bayeslm.numerics.program import Program, on_draws
from bayeslm.numerics.stacks import times
from bayeslm.numerics.threads import use_cores

MATRIX = np.random.default_rng(0).normal(size=(7, 5))


def positive_definite(x):
    return pt.outer(x, x) + np.eye(5)


def stacked(x):
    return pt.stack([positive_definite(x), positive_definite(2 * x)])


GRAPHS = {
    "elementwise": lambda x: pt.softplus(x) * pt.sigmoid(-x) + pt.gammaln(x**2 + 1) + pt.maximum(x, 0.2) ** 3,
    "slices": lambda x: pt.concatenate([x[::-1], x[1:3]])[2:].cumsum(),
    "repeated index": lambda x: x[np.array([[0, 0], [3, 1]])] ** 2,
    "set": lambda x: pt.zeros((3, 3))[np.tril_indices(2)].set(x[:3]).T.reshape((9,))[1:].inc(x[4]),
    "scatter": lambda x: pt.ones(3)[np.array([0, 2, 2, 0, 0])].inc(x),
    "reductions": lambda x: pt.outer(x, x + 1).max(axis=0) + pt.logsumexp(pt.outer(x, x), axis=1),
    "products": lambda x: (MATRIX @ x) @ MATRIX @ positive_definite(x),
    "cholesky": lambda x: pt.log(pt.diagonal(pt.linalg.cholesky(stacked(x)), axis1=1, axis2=2)),
    "solve": lambda x: pt.linalg.solve_triangular(pt.linalg.cholesky(stacked(x)), stacked(x + 1), lower=True),
    "inverse": lambda x: pt.linalg.inv(positive_definite(x)) + pt.diag(x),
    "no rule": lambda x: pt.linalg.det(stacked(x)),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("count", [1, 40])
def test_values_and_gradients_match_pytensor(name, count):
    x = pt.vector(shape=(5,))
    output = GRAPHS[name](x)
    outputs = [output, pytensor.grad(pt.sin(output).sum(), x)]
    points = np.random.default_rng(1).normal(size=(count, 5))
    reference = pytensor.function([x], outputs, mode=Mode("py", None))
    for found, expected in zip(Program([x], outputs)(points), reference(points[-1]), strict=True):
        np.testing.assert_allclose(found[-1], expected, rtol=1e-9, atol=1e-12)


def test_sparse_products_and_their_gradients():
    matrix = sp.random_array((300, 200), density=0.02, format="csr", rng=0)
    points = np.random.default_rng(2).normal(size=(3, 200))

    def graph(symbols):
        product = multiply(matrix, symbols["x"])
        return [product, pytensor.grad(pt.square(product).sum() / 2, symbols["x"])]

    product, gradient = on_draws(graph, {"x": points})
    np.testing.assert_allclose(product, points @ matrix.toarray().T)
    np.testing.assert_allclose(gradient, product @ matrix.toarray())


def test_literals_keep_double_precision():
    x = pt.dscalar()
    assert Program([x], [x + pt.log(3)])(np.zeros(1))[0] == np.log(3)


def test_a_failed_factorisation_spoils_only_its_own_draw():
    factors = linalg.cholesky(np.array([np.eye(2), [[1, 2], [2, 1]]]))
    assert np.array_equal(factors[0], np.eye(2))
    assert np.isnan(factors[1]).all()


def test_chunks_and_threads_change_nothing():
    x = pt.vector(shape=(5,))
    program = Program([x], [pt.tanh(np.tile(MATRIX, (5000, 1)) @ x).sum()])
    points = np.random.default_rng(3).normal(size=(100, 5))
    with use_cores(1):
        alone = program(points)[0]
    with use_cores(2):
        assert np.array_equal(program(points)[0], alone)
    np.testing.assert_allclose(alone, 5000 * np.tanh(points @ MATRIX.T).sum(axis=1))


@pytest.mark.parametrize("inner", [1, 3])
@pytest.mark.parametrize("stacks", [(5, 5), (1, 5), (5, 1), (1, 1)])
def test_products_of_stacks_match_broadcasting(inner, stacks):
    rng = np.random.default_rng(0)
    values = {"left": rng.normal(size=(6, 2, inner, stacks[0])), "right": rng.normal(size=(6, inner, 4, stacks[1]))}

    def with_gradients(product):
        def graph(symbols):
            result = product(*symbols.values())
            return [result, *pytensor.grad(pt.sin(result).sum(), list(symbols.values()))]

        return on_draws(graph, values)

    expected = with_gradients(lambda left, right: (left[:, :, None, :] * right[None]).sum(axis=1))
    for found, wanted in zip(with_gradients(times), expected, strict=True):
        np.testing.assert_allclose(found, wanted)
