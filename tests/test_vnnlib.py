"""The VNN-LIB reader, against another reader, direct evaluation and damaged files."""

import gzip
import hashlib
import math
import operator
import random
import re
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest

from pacjax import load_vnnlib, quantify
from pacjax.io import _vnnlib
from pacjax.properties import Property
from shared_files import shared

DECLARE = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1", "Y_2"))
HEAD = DECLARE + "\n(assert (and (>= X_0 -2) (<= X_0 2) (>= X_1 -2) (<= X_1 2)))\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "p.vnnlib"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_vnnlib(path)

    return load


def plain(cases):
    """Boxes and clauses as sets, which have no order."""
    return {
        (tuple(lower), tuple(upper)): {
            frozenset(zip(map(tuple, rows), np.ravel(limits), strict=True))
            for rows, limits in clauses
        }
        for lower, upper, clauses in cases
    }


def test_touching_parentheses_are_two_constraints(load):
    text = HEAD + "(assert (or\t(and (<= Y_1 Y_0)(<= Y_2 Y_0))));(assert (<= Y_0 0))"
    found = load(text)
    [(lower, upper, [(rows, limits)])] = found.cases
    assert (lower.tolist(), upper.tolist()) == ([-2, -2], [2, 2])
    assert (rows.tolist(), limits.tolist()) == ([[-1, 1, 0], [-1, 0, 1]], [0, 0])
    assert found.sha256 == hashlib.sha256(text.encode()).hexdigest()


def test_arithmetic_is_exact_and_rounded_once(load):
    text = "(assert (= (* 3 X_0) (+ 0.1 0.2))) (assert (>= (* 0.1 Y_0 3) (- (+ .1 2E-1))))"
    [(lower, upper, [(rows, limits)])] = load(HEAD + text).cases
    assert lower[0] == upper[0] == 0.1
    assert (rows.tolist(), limits.tolist()) == ([[-0.3, 0, 0]], [0.3])


def test_boxes_are_merged_and_contradictory_ones_dropped(load):
    alternatives = ["(<= X_0 1)(<= Y_0 0)", "(>= X_0 3)(<= Y_1 0)", "(>= 1.0 X_0)(<= Y_2 0)"]
    text = "".join(f"(and {alternative})" for alternative in alternatives)
    [case] = load(f"{HEAD}(assert (or {text}))").cases
    assert case.upper.tolist() == [1, 2]
    assert [clause.rows.tolist() for clause in case.clauses] == [[[1, 0, 0]], [[0, 0, 1]]]


@pytest.mark.parametrize(
    "formula",
    [
        "(and (or (<= X_0 -1) (>= X_0 1)) (or (<= X_0 -1.5) (>= X_0 0)))",
        "(and (!= X_0 2) (>= X_0 1))",
        "(or (>= X_0 1) (not (or (<= X_0 0) (>= X_0 -1))))",
        "(and (>= X_0 1) (<= Y_0 0) (or (>= Y_0 1) (>= Y_0 0)))",
    ],
)
def test_what_is_empty_only_once_it_is_expanded_is_no_mistake(load, formula):
    found = load(f"{HEAD}(assert {formula})")
    assert found.fails([[-0.5, 0], [1.5, 0]], [0, 0, 0]).tolist() == [False, True]


def test_without_output_constraints_every_input_in_the_box_fails(load):
    assert load(HEAD).fails([[0, 0], [3, 0]], [0, 0, 0]).tolist() == [True, False]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(load, encoding, newline):
    text = f"; café\n{HEAD}; (\n(assert (<= Y_0 1))\n".replace("\n", newline)
    assert load(text.encode(encoding)).cases[0].clauses[0].limits.tolist() == [1]
    with pytest.raises(ValueError, match="line 6: "):
        load(f"{text})".encode(encoding))


EITHER = "(or (<= Y_0 0) (<= Y_1 0))"
REFUSED = [
    ("(assert (<= Y_0 1)", "never closed"),
    ("(assert (<= Y_0 1)\n(assert (<= Y_1 1)))", "never closed"),
    ("(assert (<= Y_0 1)))", "closes nothing"),
    ("(assert ((<= Y_0 1)))", "no operator"),
    ("(assert (<= Y_0 1) (<= Y_1 1))", "one formula"),
    ("(assert (or))", "empty"),
    ("(assert (<= Y_0 1 000))", "exactly two"),
    ("(assert (not (<= Y_0 1) (<= Y_1 1)))", "one formula"),
    ("(assert (=> (<= Y_0 1) (<= Y_1 1)))", "not a supported formula"),
    ("(assert (<= (* Y_0 2 Y_1) 1))", "not linear"),
    ("(assert (<= (/ 1 Y_1) 1))", "not linear"),
    ("(assert (<= (abs Y_1) 1))", "not a linear term"),
    ("(assert (<= (* Y_1) 1))", "too few"),
    ("(assert (<= (/ Y_1 0) 1))", "by zero"),
    ("(assert (> X_1 2))", "X_1 contradict"),
    ("(assert (>= X_1 3))", "X_1 contradict"),
    ("(assert (or (>= X_1 3) (>= X_1 4)))", "X_1 contradict"),
    (
        "(assert (or (<= X_0 0) (and (>= X_0 2) (and (<= X_0 1)))))\n(assert (<= Y_0 0))",
        "X_0 contra",
    ),
    ("(assert (or (<= Y_0 0) (and (>= Y_1 3) (<= (* 2 Y_1) 4))))", "Y_1 contradict"),
    ("(assert (> Y_0 Y_2))(assert (>= Y_2 Y_0))", "Y_0 and Y_2 contradict"),
    ("(assert (and (>= Y_0 3) (or (<= Y_0 1) (<= Y_0 2))))", "Y_0 contradict"),
    *((f"(assert (<= Y_0 {w}))", "neither") for w in ["Y_3", "nan", "1,5", "1_0", "\u0661", "1/2"]),
    ("(assert (<= Y_0 1e999999999))", "exponent"),
    (f"(assert (<= Y_0 {'1' * 5000}))", "characters"),
    (f"(assert (<= Y_0 (* {'1e300 ' * 99})))", "bits"),
    ("(assert (<= X_0 1e309))", "range of float64"),
    ("(assert (<= (* 1e-399 Y_0) 0))", "range of float64"),
    ("(assert " + "(and " * 100_000, "nesting"),
    (f"(assert (and {EITHER * 60}))", "100,000 clauses"),
    (f"(assert {EITHER})" * 60, "100,000 clauses"),
    ("(declare-const X_1 Real)", "already declared on line 1"),
    ("(declare-const Y_4 Real)", "Y_3 is not"),
    ("(declare-const X_01 Real)", "not an input or output"),
    ("(declare-const X_2 Int)", "not a real variable"),
    ("(declare-const X_2 Real)\n(assert (<= X_2 1))", "X_2 has no lower"),
    ("(declare-const X_2 Real)\n(assert (or (= X_2 1) (>= X_2 2)))", "X_2 has no upper"),
    ("(vnnlib-version <2.0>)", "VNN-LIB 2"),
    ("(declare-network f\n(declare-input X float32 [2,2]))", "VNN-LIB 2"),
    ("(pop 1)", "not a declare-const or an assert"),
    ("; note\u2028(assert (<= Y_0 1))", "not a declare-const or an assert"),
    ("# note", "not a declare-const or an assert"),
]


@pytest.mark.parametrize(("text", "complaint"), REFUSED, ids=[why for _, why in REFUSED])
def test_refusals_name_the_file_the_line_and_a_remedy(load, text, complaint):
    with pytest.raises(ValueError, match=rf"p\.vnnlib, line 3: .*{complaint}.*; \w"):
        load(HEAD + text)


def test_empty_compressed_missing_and_oversized_files(load, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="line 1: no X is declared"):
        load("")
    with pytest.raises(ValueError, match="unfinished gzip"):
        load(b"\x1f\x8b\x08")
    with pytest.raises(ValueError, match="cannot be read"):
        load_vnnlib(tmp_path / "absent")
    monkeypatch.setattr(_vnnlib.syntax, "MAX_TOKENS", 30)
    with pytest.raises(ValueError, match=r"line 2: .* tokens"):
        load(HEAD)
    monkeypatch.setattr(_vnnlib, "MAX_BYTES", 30)
    with pytest.raises(ValueError, match="MiB"):
        load(HEAD)


def test_a_gzipped_file_has_its_own_hash_and_the_same_limit_on_size(load, monkeypatch):
    packed = gzip.compress((HEAD + " " * 1000).encode())
    assert load(packed).to_dict()["cases"] == load(HEAD).to_dict()["cases"]
    assert load(packed).sha256 == hashlib.sha256(packed).hexdigest()
    monkeypatch.setattr(_vnnlib, "MAX_BYTES", 500)
    with pytest.raises(ValueError, match=r"unpacks to over .* split the property"):
        load(packed)


def test_a_strict_bound_on_an_input_leaves_out_only_its_own_float(load):
    found = load(HEAD + "(assert (> X_0 0.1))(assert (< (* 2 X_1) 0))")
    x = [[0.1, -1], [np.nextafter(0.1, 1), -1], [1, 0], [1, -5e-324]]
    assert found.fails(x, [0, 0, 0]).tolist() == [False, True, False, True]


NETWORK = "(declare-network f (declare-input X float32 [1,2]) (declare-output Y float32 [3]))"
HEAD_2 = f"(vnnlib-version <2.0>){NETWORK}\n"
HEAD_2 += "(assert (and (>= X[0,0] -2) (<= X[0,0] 2) (>= X[0,1] -2.0) (<= X[0,1] 2.0)))\n"


def test_version_2_numbers_tensors_in_row_major_order_one_after_another(load):
    text = """; an image, and a scalar
    (vnnlib-version <2.1>)
    (declare-network net
        (declare-input image float64 [2, 3]) (declare-input gain real [])
        (declare-output score float16[]) (declare-output X_0 float32
           [1,2]))
    (assert (== gain 6.0)) (assert (> (+ X_0 [0, 1] (* 2.0 image[1,0])) (- score)))
    """
    text += "".join(f"(assert (== image[{i // 3},{i % 3}] {i}.0))" for i in range(6))
    [(lower, upper, [clause])] = load(text).cases
    assert lower.tolist() == upper.tolist() == [*range(7)]
    expected = [[-1, 0, -1]], [0], [[0, 0, 0, -2, 0, 0, 0]], [True]
    assert tuple(part.tolist() for part in clause) == expected
    with pytest.raises(ValueError, match=r"line 4: image\[1,2\] has no lower"):
        load(text.replace("== image[1,2]", "<= image[1,2]"))
    with pytest.raises(ValueError, match="line 8: "):
        load(text + ")")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("<2.0>", "<3.0>", "not a known version"),
        ("(vnnlib-version <2.0>)", "", "start the file with"),
        (NETWORK, "", "neither a declared variable"),
        (NETWORK, NETWORK * 2, "a second network"),
        (NETWORK, NETWORK + "(declare-const Z Real)", "not a declare-network or an assert"),
        ("network f", "network", "no name"),
        ("network f", "network f (equal-to g)", "relates two networks"),
        ("network f", 'network f (declare-hidden H float32 [1] "relu")', "hidden node"),
        ("(declare-output Y float32 [3])", "", "no output is declared"),
        ("output Y", "output X", "already declared"),
        ("float32 [1,2]", "int8 [1,2]", "real numbers"),
        ("[1,2]", "[1,2] initialized", "initialized input"),
        *(("[1,2]", new, "a type and a shape") for new in ["", "[-1,2]", "[1 2]", "[N,2]", "[1,2"]),
        *(("[1,2]", new, "elements") for new in ["[0,2]", "[99999,99999]"]),
        *(("X[0,1] 2", f"{new} 2", "not an element") for new in ["X", "X[1]", "X[0,2]", "X[1,0]"]),
        *(("X[0,1] 2", f"{new} 2", "neither") for new in ["X_1", "X[0,-1]", "x[0,1]"]),
        ("(<= X[0,1] 2.0)", "(<= X[0,1] -3.0)", r"X\[0,1\] contradict"),
        ("(<= X[0,1] 2.0)", "(<= Y[2] 1.0) (>= Y[2] 2.0)", r"Y\[2\] contradict"),
        ("X[0,1] 2", "(* Y[0] Y[1]) 2", "not linear"),
    ],
)
def test_refusals_of_version_2(load, old, new, complaint):
    with pytest.raises(ValueError, match=rf"p\.vnnlib, line [12]: .*{complaint}"):
        load(HEAD_2.replace(old, new))


def test_a_model_with_another_layout_than_the_declared_one_is_refused(load):
    text = "(vnnlib-version <2.0>)" + NETWORK.replace("[1,2]", "[1,2,3]")
    found = load(text + "".join(f"(assert (== X[0,{i // 3},{i % 3}] 0.0))" for i in range(6)))
    with pytest.raises(ValueError, match=r"'X' \[1, 2, 3\], but the model has \[3, 2\]"):
        quantify(lambda x: x[:, 0], found, shape=(3, 2))


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["ml4acopf", "nn4sys", "tllverifybench", "vit", "yolo"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_competition_s_gzipped_files_agree_with_the_vnnlib_package(folder):
    compat = pytest.importorskip("vnnlib.compat")
    path = min(shared("networks").glob(f"{folder}/*.vnnlib.gz"))
    found = load_vnnlib(path)
    expected = compat.read_vnnlib_simple(path, found.n_inputs, found.n_outputs)
    assert plain(found.cases) == plain((*np.transpose(b), c) for b, c in expected)


def test_the_deepest_nesting_allowed_is_read(load):
    depth = _vnnlib.syntax.MAX_DEPTH - 2
    found = load(f"{HEAD}(assert {'(and ' * depth}(<= Y_0 1){')' * depth})")
    assert found.cases[0].clauses[0].limits.tolist() == [1]


def test_an_image_box_is_not_counted_once_per_clause(load):
    text = "(declare-const Y_0 Real)"
    text += "".join(f"(declare-const X_{i} Real)(assert (= X_{i} {i}))" for i in range(1500))
    text += f"(assert (or {''.join(f'(<= Y_0 {j})' for j in range(1000))}))"
    [case] = load(text).cases
    assert case.lower.tolist() == list(range(1500))
    assert len(case.clauses) == 1000


@pytest.mark.parametrize(
    "pattern",
    [
        "acasxu/*",
        "vnncomp_test/*",
        "rl/*",
        "mnistfc/prop_0_0.03",
        pytest.param("*/*", marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")  # The other reader warns of a bare -1.
def test_benchmark_files_agree_with_the_vnnlib_package(pattern):
    compat = pytest.importorskip("vnnlib.compat")
    paths = sorted(shared("networks").glob(f"{pattern}.vnnlib"))
    assert paths
    for path in paths:
        found = load_vnnlib(path)
        expected = compat.read_vnnlib_simple(path, found.n_inputs, found.n_outputs)
        assert plain(found.cases) == plain((*np.transpose(b), c) for b, c in expected), path


def random_term(rng, names, depth):
    """Small multiples of powers of two, so that float64 is exact and ties are common."""
    number = rng.choice(["-1", "0", "0.5", "2.", "1e0", ["-", "1.5"]])
    if depth == 0:
        return rng.choice([number, rng.choice(names), rng.choice(names)])
    a, b, c = (random_term(rng, names, rng.randrange(depth)) for _ in range(3))
    sums = [["+", a, b, c], ["-", a, b], ["-", a, b, c], ["-", a]]
    return rng.choice([*sums, ["*", number, a], ["*", "2", a, number], ["/", a, "-2", "0.25"]])


def random_formula(rng, depth):
    if depth:
        parts = (random_formula(rng, rng.randrange(depth)) for _ in range(rng.randint(1, 3)))
        tree = [rng.choice(["and", "or"]), *parts]
        return rng.choice([tree, tree, ["not", tree]])
    names = rng.choice([["X_0"], ["X_1"], ["Y_0", "Y_1", "Y_2"], ["X_0", "X_1", "Y_1"]])
    sides = (random_term(rng, names, rng.randrange(3)) for _ in range(2))
    return [rng.choice(["<=", ">=", "<", ">", "=", "!="]), *sides]


def written(tree):
    return tree if isinstance(tree, str) else f"({' '.join(map(written, tree))})"


OPERATORS = {"and": operator.and_, "or": operator.or_, "<=": operator.le, ">=": operator.ge}
OPERATORS |= {"=": operator.eq, "+": operator.add, "-": operator.sub}
OPERATORS |= {"<": operator.lt, ">": operator.gt, "!=": operator.ne}
OPERATORS |= {"*": operator.mul, "/": operator.truediv}


def evaluate(tree, values):
    if isinstance(tree, str):
        return values[tree] if tree in values else float(tree)
    operands = [evaluate(part, values) for part in tree[1:]]
    if tree[0] == "not":
        return np.logical_not(operands[0])
    if tree[0] == "-" and len(operands) == 1:
        return -operands[0]
    return reduce(OPERATORS[tree[0]], operands)


def conjunctions(trees, values):
    """Where each conjunction holds, at any depth. Under a negation, an `or` is one too."""
    for word, *parts in trees:
        if word in ("and", "or", "not"):
            holds = evaluate([word, *parts], values) | np.zeros(len(values["X_0"]), bool)
            yield from [holds] if word == "and" else [~holds] if word == "or" else []
            yield from conjunctions(parts, values)


def in_version_2(text):
    text = re.sub(r"Y_(\d)", r"Y[\1]", re.sub(r"X_(\d)", r"X[0,\1]", text.removeprefix(HEAD)))
    return HEAD_2 + text.replace("(= ", "(== ")


@pytest.mark.parametrize(("seed", "rounds", "spelled"), [(0, 200, str), (1, 100, in_version_2)])
def test_random_formulas_mean_what_they_evaluate_to(load, seed, rounds, spelled):
    rng = random.Random(seed)
    points = np.random.default_rng(seed).integers(-5, 6, (500, 5)) / 2
    values = dict(zip(["X_0", "X_1", "Y_0", "Y_1", "Y_2"], points.T, strict=True))
    inside = (abs(points[:, :2]) <= 2).all(axis=1)
    informative = 0
    for _ in range(rounds):
        trees = [random_formula(rng, 3) for _ in range(rng.randint(1, 2))]
        text = HEAD + "".join(written(["assert", tree]) for tree in trees)
        expected = inside & evaluate(["and", *trees], values)
        found = attempt(load, spelled(text).replace(") (", ")("))
        if isinstance(found, str):
            assert "contradict" in found, text
            assert not all(part.any() for part in [expected, *conjunctions(trees, values)]), text
        else:
            assert (found.fails(points[:, :2], points[:, 2:]) == expected).all(), text
            informative += 0 < expected.sum() < inside.sum()
    assert informative > rounds / 3


def attempt(load, content):
    try:
        return load(content)
    except ValueError as error:
        return str(error)


def test_decimals_round_to_the_nearest_float(load):
    rng = random.Random(0)
    words = [f"{rng.getrandbits(90)}e{rng.randint(-340, 270)}" for _ in range(100)]
    [case] = load(HEAD + "".join(f"(assert (<= Y_0 {word}))" for word in words)).cases
    for word, limit in zip(words, case.clauses[0].limits, strict=True):
        assert abs(Fraction(limit) - Fraction(word)) <= Fraction(math.ulp(limit)) / 2


@pytest.mark.parametrize(("seed", "rounds", "spelled"), [(0, 800, str), (1, 400, in_version_2)])
def test_damaged_files_are_read_or_refused_with_a_line(load, seed, rounds, spelled):
    rng = random.Random(seed)
    splinters = [*'[],();-+*/=.e09 \n\r\0"|\xff', "", "and", "or", "assert", "X_1", "Y_9", "1e400"]
    read = 0
    for _ in range(rounds):
        pieces = re.findall(r"\w+|\W", spelled(HEAD + written(["assert", random_formula(rng, 2)])))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(rng.choice([0, len(pieces) // 2]), len(pieces))
            pieces[at : at + rng.randrange(2)] = [rng.choice(rng.choice([splinters, pieces]))]
        content = "".join(pieces).encode("latin-1")
        found = attempt(load, content)
        if isinstance(found, str):
            match = re.fullmatch(r".*p\.vnnlib, line (\d+): .+; .+", found)
            assert match, content
            assert 1 <= int(match[1]) <= len(content.splitlines()), content
        else:
            assert Property.from_dict(found.to_dict()) == found
            read += 1
    assert 0 < read < rounds
