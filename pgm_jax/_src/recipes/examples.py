"""Small networks from the textbooks."""

from pgm_jax._src.data.variables import Discrete
from pgm_jax._src.model.bayesian_network import BayesianNetwork
from pgm_jax._src.model.cpds.table import Table


def asia() -> BayesianNetwork:
    """Lauritzen and Spiegelhalter's chest clinic, with bnlearn's names. States are yes and no.

    `either` is true exactly when `tub` or `lung` is.

    >>> [variable.name for variable in pgm.examples.asia().variables]
    ['asia', 'tub', 'smoke', 'lung', 'bronc', 'either', 'xray', 'dysp']
    """
    names = ("asia", "tub", "smoke", "lung", "bronc", "either", "xray", "dysp")
    visit, tub, smoke, lung, bronc, either, xray, dysp = (Discrete(n, ["yes", "no"]) for n in names)
    return BayesianNetwork(
        [
            Table(visit, probs=[0.01, 0.99]),
            Table(tub, [visit], probs=[[0.05, 0.95], [0.01, 0.99]]),
            Table(smoke, probs=[0.5, 0.5]),
            Table(lung, [smoke], probs=[[0.1, 0.9], [0.01, 0.99]]),
            Table(bronc, [smoke], probs=[[0.6, 0.4], [0.3, 0.7]]),
            Table(either, [lung, tub], probs=[[[1, 0], [1, 0]], [[1, 0], [0, 1]]]),
            Table(xray, [either], probs=[[0.98, 0.02], [0.05, 0.95]]),
            Table(
                dysp, [bronc, either], probs=[[[0.9, 0.1], [0.8, 0.2]], [[0.7, 0.3], [0.1, 0.9]]]
            ),
        ]
    )


def sprinkler() -> BayesianNetwork:
    """A lawn that is `wet` from the `sprinkler` or the `rain`. States are no and yes.

    Both causes depend on `cloudy`, and either one explains the other away.

    >>> pgm.examples.sprinkler().edges
    (('cloudy', 'sprinkler'), ('cloudy', 'rain'), ('sprinkler', 'wet'), ('rain', 'wet'))
    """
    names = ("cloudy", "sprinkler", "rain", "wet")
    cloudy, watered, rain, wet = (Discrete(name, ["no", "yes"]) for name in names)
    return BayesianNetwork(
        [
            Table(cloudy, probs=[0.5, 0.5]),
            Table(watered, [cloudy], probs=[[0.5, 0.5], [0.9, 0.1]]),
            Table(rain, [cloudy], probs=[[0.8, 0.2], [0.2, 0.8]]),
            Table(wet, [watered, rain], probs=[[[1, 0], [0.1, 0.9]], [[0.1, 0.9], [0.01, 0.99]]]),
        ]
    )


def student() -> BayesianNetwork:
    """Koller and Friedman's student, whose `letter` of reference depends on a `grade`.

    >>> pgm.examples.student().variable("grade").states
    ('A', 'B', 'C')
    """
    difficulty = Discrete("difficulty", ["easy", "hard"])
    intelligence = Discrete("intelligence", ["low", "high"])
    grade = Discrete("grade", ["A", "B", "C"])
    sat = Discrete("sat", ["low", "high"])
    letter = Discrete("letter", ["weak", "strong"])
    grades = [[[0.3, 0.4, 0.3], [0.05, 0.25, 0.7]], [[0.9, 0.08, 0.02], [0.5, 0.3, 0.2]]]
    return BayesianNetwork(
        [
            Table(difficulty, probs=[0.6, 0.4]),
            Table(intelligence, probs=[0.7, 0.3]),
            Table(grade, [intelligence, difficulty], probs=grades),
            Table(sat, [intelligence], probs=[[0.95, 0.05], [0.2, 0.8]]),
            Table(letter, [grade], probs=[[0.1, 0.9], [0.4, 0.6], [0.99, 0.01]]),
        ]
    )


def weather() -> BayesianNetwork:
    """Two independent variables: `temperature` is hot or cold, and `weather` sunny or rainy.

    >>> round(float(pgm.examples.weather()["weather"].probs[0]), 4)
    0.7
    """
    return BayesianNetwork(
        [
            Table(Discrete("temperature", ["hot", "cold"]), probs=[0.4, 0.6]),
            Table(Discrete("weather", ["sunny", "rainy"]), probs=[0.7, 0.3]),
        ]
    )
