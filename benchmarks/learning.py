"""Learning, beside pyAgrum, pgmpy and scikit-learn.

    python benchmarks/learning.py DATA [em closed-form naive-bayes mixture] [--write]

DATA is a folder with networks/NAME.bif.gz and tables/sms_spam.csv.gz.
"""

import argparse
import functools
import pathlib
import warnings
from typing import Any

import jax
import numpy as np
import pandas as pd
from measuring import machine, once, publish, table, timed
from networks import agrum_network

import pgm_jax as pgm
from pgm_jax import families, models


def check_tables(model: Any, network: Any, tolerance: float) -> None:
    """Rows with structural zeros are left out, since only pyAgrum's prior fills those."""
    for cpd in model.cpds:
        theirs = network.cpt(cpd.child.name)
        axes = [theirs.names[::-1].index(v.name) for v in (*cpd.parents, cpd.child)]
        errors = abs(np.asarray(cpd.probs) - theirs.toarray().transpose(axes))
        assert errors[np.all(cpd.probs, -1)].max(initial=0) < tolerance, cpd


def frame_of(model: Any, rows: int, missing: float = 0.0) -> pd.DataFrame:
    codes = np.asarray(pgm.sample(model, key=jax.random.key(0), shape=(rows,)).indices)
    if missing:
        codes = np.where(np.random.default_rng(0).random(codes.shape) < missing, -1, codes)
    pairs = zip(model.variables, codes.T, strict=True)
    return pd.DataFrame({v.name: pd.Categorical.from_codes(c, v.states) for v, c in pairs})


def em_row(path: pathlib.Path, few: int) -> list[Any]:
    import pyagrum

    model, network, rows, steps = pgm.load(path), agrum_network(path), 10_000, 10
    frame, prior = frame_of(model, rows, 0.2), pgm.Pseudocount(1e-4)
    ours = timed(lambda: pgm.fit(model, frame, pgm.EM(steps, tolerance=0), prior=prior))
    learner = pyagrum.BNLearner(frame[:few].astype(object).fillna("?"), network, ["?"])
    # Under a stronger prior the likelihood falls, and pyAgrum then returns its starting point.
    learner.useSmoothingPrior(1e-4)
    learner.useEM(1e-12, 0.0)
    learner.EMsetMaxIter(2)
    seconds, fitted = once(lambda: learner.learnParameters(network))
    taken, weights = learner.EMnbrIterations(), np.arange(rows) < few
    same = pgm.fit(model, frame, pgm.EM(taken, tolerance=0), prior=prior, weights=weights)
    check_tables(same.model, fitted, 1e-4)
    each, theirs = 1e6 * ours.warm / rows / steps, 1e6 * seconds / few / taken
    return [path.name.partition(".")[0], each, theirs, theirs / each, ours.first]


def em(data: pathlib.Path) -> str:
    sizes = {"alarm": 200, "hepar2": 60}
    rows = [em_row(data / f"networks/{name}.bif.gz", few) for name, few in sizes.items()]
    return f"""## An EM iteration, with 20% of the cells missing

Microseconds for each row and iteration. pgm_jax takes 10 steps on a frame of 10,000 rows, encoding
and the final log-likelihood included. pyAgrum, whose time is linear in the rows, takes 2 steps on
the first 200 (alarm) or 60 (hepar2). On those rows the fitted tables agree to 1e-4.

{table(["Network", "pgm_jax", "pyAgrum", "Ratio", "First call (s)"], rows)}"""


def wide_row(path: pathlib.Path) -> list[Any]:
    model = pgm.load(path)
    rows = pgm.sample(model, key=jax.random.key(0), shape=(10_000,))
    ours = timed(lambda: pgm.fit(model, rows), seconds=0.1)
    root = next(cpd.child for cpd in model.cpds if not cpd.parents)
    assert np.isclose(ours.answer.model[root].probs[0], np.mean(np.asarray(rows[root]) == 0))
    return [f"{path.name.partition('.')[0]}, 10,000 rows", ours.warm, "", "", "", ours.first]


def closed_form(data: pathlib.Path) -> str:
    import pyagrum
    from pgmpy.models import DiscreteBayesianNetwork

    path = data / "networks/alarm.bif.gz"
    model, network = pgm.load(path), agrum_network(path)
    frame = frame_of(model, 1_000_000)
    ours = timed(lambda: pgm.fit(model, frame))
    pgmpy = timed(lambda: DiscreteBayesianNetwork(model.edges).fit(frame), seconds=0)

    def by_agrum() -> Any:
        learner = pyagrum.BNLearner(frame[:100_000], network)
        learner.useSmoothingPrior(1.0)
        return learner.learnParameters(network.dag())

    tenth, fitted = once(by_agrum)
    smoothed = pgm.fit(model, frame, prior=pgm.Pseudocount(), weights=frame.index < 100_000)
    check_tables(smoothed.model, fitted, 1e-5)
    for name in ("HISTORY", "CO", "BP"):
        tables = ours.answer.model[name].probs, pgmpy.answer.get_cpds(name).values
        np.testing.assert_allclose(*(np.sort(own, None) for own in tables), atol=1e-5)
    ratio = min(pgmpy.warm, 10 * tenth) / ours.warm
    rows = [["alarm, 1,000,000 rows", ours.warm, pgmpy.warm, 10 * tenth, ratio, ours.first]]
    rows += [wide_row(data / f"networks/{name}.bif.gz") for name in ("link", "munin1")]
    header = ["Data", "pgm_jax", "pgmpy", "pyAgrum", "Ratio to the faster", "First call"]
    return f"""## Closed form

Seconds. The alarm rows are a categorical pandas frame, and encoding it is included. pyAgrum's
figure is ten times its time on a tenth of the rows. The fitted tables agree with both peers to
1e-5. The rows of link and munin1 are already encoded.

{table(header, rows)}"""


def naive_bayes_row(x: np.ndarray, y: np.ndarray, family: Any, peer: Any) -> list[Any]:
    quick = functools.partial(timed, seconds=0.3)
    train, test = {"x": x[: len(y)], "y": y}, x[len(y) :]
    fit = quick(lambda: models.naive_bayes(train, "y", family=family))
    found = quick(lambda: models.classify(fit.answer.model, {"x": test}, "y"))
    their_fit, theirs = (
        quick(lambda: peer.fit(train["x"], y)),
        quick(lambda: peer.predict_proba(test)),
    )
    np.testing.assert_allclose(found.answer.probs, theirs.answer, atol=1e-3)
    times = [1e3 * timing.warm for timing in (fit, their_fit, found, theirs)]
    ratio = (their_fit.warm + theirs.warm) / (fit.warm + found.warm)
    return [f"{family.__name__}, {x.dtype}", *times, ratio, fit.first + found.first]


def naive_bayes(data: pathlib.Path) -> str:
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import BernoulliNB, MultinomialNB

    frame = pd.read_csv(data / "tables/sms_spam.csv.gz", keep_default_na=False)
    labels, texts = frame.to_numpy(str).T
    counts = CountVectorizer(token_pattern="[a-z0-9]+").fit(texts[:4000]).transform(texts)
    y = (labels[:4000] == "spam").astype(int)
    cases = [
        (counts, families.Multinomial, MultinomialNB),
        (counts > 0, families.Bernoulli, BernoulliNB),
    ]
    # The copy touches every page, which both libraries would otherwise read as one page of zeros.
    rows = [
        naive_bayes_row(x.astype(dtype).toarray().copy(), y, family, peer())
        for x, family, peer in cases
        for dtype in (np.int64, np.float64, np.float32)
    ]
    header = ["Family, array", "Fit", "scikit-learn", "Classify", "scikit-learn", "Ratio of both"]
    return f"""## Naive Bayes on the SMS spam data

Milliseconds to fit 4,000 messages and classify 1,574, from dense NumPy arrays of 7,363 words. The
posteriors agree to 1e-3. Arrays of another type reuse the compiled code.
To classify, pgm_jax copies the array into float32 and checks that every entry is a count, which
scikit-learn's multinomial model does not: on floats it is one product with the array as it lies.

{table([*header, "First calls (s)"], rows)}"""


def mixture_row(size: int, count: int, family: Any, covariance: str) -> list[Any]:
    from sklearn.mixture import GaussianMixture

    random, rows, method = np.random.default_rng(0), 100_000, pgm.EM(20, tolerance=0)
    centres = 4 * random.normal(size=(count, size))
    x = np.float32(centres[random.integers(count, size=rows)] + random.normal(size=(rows, size)))
    ours = timed(lambda: models.mixture(x, count, method, family=family), seconds=0)
    peer = GaussianMixture(count, covariance_type=covariance, max_iter=20, tol=0, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        peer.fit(x[:1000])
        theirs, _ = once(lambda: peer.fit(x))
    assert ours.answer.history[-1] / rows > peer.score(x) - 1e-3
    name = f"{count} components, {size} dimensions, {covariance}"
    return [name, ours.warm, theirs, theirs / ours.warm, ours.first]


def mixture(_: pathlib.Path) -> str:
    full = families.MultivariateNormal, "full"
    cases = [(2, 3, *full), (10, 8, *full), (10, 8, families.Normal, "diag")]
    header = ["Mixture", "pgm_jax", "scikit-learn", "Ratio", "First call"]
    return f"""## A Gaussian mixture on 100,000 rows

Seconds for each library's own k-means start and 20 iterations, on float32 rows. The log-likelihood
reached is at least scikit-learn's, less 0.001 a row.

{table(header, [mixture_row(*case) for case in cases])}"""


if __name__ == "__main__":
    cases = {f.__name__.replace("_", "-"): f for f in (em, closed_form, naive_bayes, mixture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--write", action="store_true", help="also write the page in docs/")
    arguments = parser.parse_args()
    opening = f"""# Learning benchmarks

{machine("pyagrum", "pgmpy", "scikit-learn")}
Written by `python benchmarks/learning.py DATA --write`, where `DATA` holds bnlearn's networks and
the SMS Spam Collection. Times are of warm calls in float32, and a first call includes compilation.
A ratio is the peer's time over ours."""
    publish(
        "learning", "\n\n".join([opening, *(cases[c](arguments.data) for c in arguments.cases)])
    )
