"""From any Bayesian or Markov network and its evidence to factors over the Discrete variables.

Tables are factors as they stand, and are shared by all rows. Any other distribution, and soft
evidence, gives each row factors of its own. Hard evidence on Discrete variables is left to the
engine, which reads it as state indices.
"""

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.lowering.lowered import Lowered, soft_values, with_soft_evidence
from pgm_jax._src.lowering.plates import factors as plated
from pgm_jax._src.lowering.row_factors import lowered_with, partition_for, row_factors_of
from pgm_jax._src.model import zeros
from pgm_jax._src.model.bayesian_network import BayesianNetwork, Network
from pgm_jax._src.model.markov_network import MarkovNetwork
from pgm_jax._src.structure.factor_graph import FactorGraph


def graph_of(network: Network, evidence: Evidence) -> FactorGraph:
    """The graph that `lower` gives, found without any array operation."""
    if isinstance(network, BayesianNetwork) and network.schema.plated:
        return plated.graph(network, evidence)
    if isinstance(network, BayesianNetwork) and network.is_hybrid:
        return row_factors_of(partition_for(network, evidence), ()).graph
    return with_soft_evidence(network.structure.graph, evidence)


def lower(network: Network, evidence: Evidence) -> Lowered:
    """The factors, whose product is the joint distribution."""
    if isinstance(network, MarkovNetwork):
        leaf = network.table_leaf
        shared = network.flat_log_values(), zeros.leaf_slack(leaf), zeros.open_zeros(leaf)
        return Lowered(graph_of(network, evidence), *shared, soft_values(evidence))
    if network.schema.plated:
        return plated.lower(network, evidence)
    if network.is_hybrid:
        return row_factors_of(partition_for(network, evidence), ()).lower(network, evidence)
    return lowered_with(network, graph_of(network, evidence), soft_values(evidence))
