import copy
import pickle
import random

import pytest

from recipe.returnn import Dim, Network, NetworkError, batch_dim
from recipe.returnn.dims import provably_equal, provably_unequal

T, U, c = Dim(None, name="T"), Dim(None, name="U"), Dim(3, name="c")


def test_dims_of_equal_size_and_name_are_distinct():
    assert Dim(5, name="a") != Dim(5, name="a")


@pytest.mark.parametrize("dim", [T, c, (2 * T + c).ceildiv(3), batch_dim])
def test_copies_equal_their_original(dim):
    assert {copy.deepcopy(dim), copy.copy(dim), pickle.loads(pickle.dumps(dim))} == {dim}


def test_dims_are_immutable():
    with pytest.raises(AttributeError):
        c.size = 4


def test_equality_is_arithmetic():
    assert (T - c) + (2 * c + 1) + (T - c) == 2 * T + 1
    assert T.ceildiv(2).ceildiv(2) == T.ceildiv(4)
    assert (2 * T + 1) // 2 == T
    assert (T * c) // c == T
    assert (c * 4 + 1).size == 13


def test_names_show_the_arithmetic():
    assert [dim.name for dim in (2 * T - 1, T.ceildiv(2), (T + U) // 3)] == ["2*T-1", "ceil(T/2)", "floor((T+U)/3)"]


def test_what_can_be_proved():
    assert provably_equal(T + c, T + 3)
    assert provably_equal(Dim.automatic("keys", T + 1), T + 1)
    for a, b in [(2 * T + 1, 2 * T - 1), (2 * T, 2 * U + 1), (2 * T, T), (c, Dim(4))]:
        assert provably_unequal(a, b)
    # These agree for a few short sequences, or for none although their signs don't show it.
    for a, b in [(T, T.ceildiv(2)), (T - 2, T // 2), (T * T, T), (T.ceildiv(2) + 1, T // 2)]:
        assert provably_unequal(a, b)
    for a, b in [(T, U), (T, c), (T // 2, T.ceildiv(2)), (T, 160 * (T // 160)), (T, U // 2)]:
        assert not provably_unequal(a, b)
        assert not provably_equal(a, b)


@pytest.mark.parametrize("make", [lambda: Dim(0), lambda: Dim(2.5), lambda: c - 4, lambda: T // U, lambda: T * 0.5])
def test_nonsense_is_refused(make):
    with pytest.raises(NetworkError):
        make()


def test_the_normal_form_keeps_the_value():
    rng = random.Random(0)
    for _ in range(300):
        sizes = {"T": rng.randrange(40), "U": rng.randrange(40)}
        dim, value = T, sizes["T"]
        for _ in range(6):
            n = rng.randint(1, 6)
            dim, value = rng.choice(
                [
                    (dim + n, value + n),
                    (dim - n, value - n),
                    (dim * n, value * n),
                    (dim // n, value // n),
                    (dim.ceildiv(n), -(-value // n)),
                    (dim + U, value + sizes["U"]),
                    (dim * U, value * sizes["U"]),
                ]
            )
        assert dim.expression.evaluate(lambda symbol, sizes=sizes: sizes[symbol.name]) == value


def test_a_tag_means_the_users_dim_of_that_name_as_it_does_for_the_hash():
    heads, other = Dim(2, name="heads"), Dim(3, name="att_heads")
    net = {
        "heads": {"class": "split_dims", "from": "data", "axis": "F", "dims": [other, heads, 4]},
        "output": {"class": "reduce", "from": "heads", "mode": "sum", "axis": "stag:heads"},
    }
    assert [dim.size for dim in Network(net, {"data": {"dim": 24}}).layer_type("output").static_dims] == [3, 4]


def test_only_a_static_dim_has_a_fixed_size():
    assert (c + 1).fixed_size == 4
    for dim in (T, T + c, batch_dim):
        with pytest.raises(NetworkError, match="needs a dim of a fixed size"):
            dim.fixed_size  # noqa: B018
