"""`--budget`: the same history again, with ever less of it learned."""

from collections.abc import Callable
from dataclasses import replace

from tailrace.backtesting.options import Options
from tailrace.backtesting.report.verdict import is_a_date
from tailrace.backtesting.result import Result
from tailrace.backtesting.scarcity.figures import BudgetPoint
from tailrace.topology import Topology
from tailrace.topology.budget import Budget

SHARES = (1.0, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01)


def with_curve(
    result: Result, topology: Topology, options: Options, replay: Callable[[Topology, Options], Result]
) -> Result:
    """Each share takes the place of the topology's own limits. Its sample and its threads stay."""
    plain = replace(options, active=False, cross_validate=None, holdout=None, reevaluate=None)
    own, points, cpu_s = topology.budget or Budget(share=1), [], []
    for share in SHARES:
        budget = Budget(share=share, sample=own.sample, threads=own.threads)
        found = replay(topology.model_copy(update={"budget": budget}), plain)
        assert found.budget
        first_ms, last_ms = found.period or (0, 0)
        seconds = found.partitions * (last_ms - first_ms) / 1000 if is_a_date(first_ms) else 0
        rate = found.budget["learned"] / seconds if seconds else None
        points.append(BudgetPoint(share, found.budget["eta"], found.budget["kappa"], rate, found.metrics))
        cpu_s.append(sum(cost.cpu_s for cost in found.cost.values()))
    return replace(result, budget_curve=points, budget_cost=cpu_s)
