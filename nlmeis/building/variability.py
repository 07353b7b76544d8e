"""Steps to other effects, correlations, occasions and covariates."""

import re
from collections.abc import Iterator
from math import inf, nan

from .relations import Relation, forms_of
from .scores import correlation_scores, variance_drop
from .screening import relation_table
from .stand import Move, Stand
from .structure import ordered

_WEIGHT = re.compile(r"(B?(WT|WGT|WEIGHT)|BW|LBW|FFM)_?(KG)?", re.IGNORECASE)
_FLOWS, _VOLUMES = {"cl", "vmax", "q", "q2"}, {"v", "vp", "vp2"}
_BY_OCCASION = {"cl", "vmax", "v", "ka", "duration", "mtt", "f"}
_KINKED = {"lag", "duration"}  # the likelihood has no curvature in these that a score could use


def pruned(at: Stand, kept: frozenset[str]) -> Iterator[Move]:
    """Without all effects that are idle, but for those in `kept`."""
    old, column = at.structure, at.space.occasion
    idle = at.penalty / 2
    effects = {name for name in old.effects - kept if at.worth(f"sd_{name}") < idle}
    occasions = {name for name in old.occasions if at.worth(f"sd_{name}_{column}") < idle}
    # Effects that share a ridge all lack a standard error, though the data may need one: the largest.
    ridge = [name for name in ordered(effects) if f"sd_{name}" in at.fit.unidentified]
    spared = [{max(ridge, key=lambda name: at.values[f"sd_{name}"])}] if len(ridge) > 1 else []
    for gone in (effects - own for own in [set(), *spared]):
        new = old.changed(effects=old.effects - gone, occasions=old.occasions - occasions)
        if names := [*ordered(gone), *(f"{name} by occasion" for name in ordered(occasions))]:
            yield Move(f"no effect on {', '.join(names)}", new)


def weak_parts(at: Stand) -> Iterator[Move]:
    """Without one effect, one effect's correlations, or one relation."""
    old = at.structure
    for name in ordered(old.effects):
        new = old.changed(effects=old.effects - {name})
        yield from at.dropping(f"no effect on {name}", new, at.worth(f"sd_{name}"))
    for name in ordered(old.occasions):
        new, sd = old.changed(occasions=old.occasions - {name}), f"sd_{name}_{at.space.occasion}"
        yield from at.dropping(f"no effect on {name} by occasion", new, at.worth(sd))
    for name in ordered(name for own in old.correlated for name in own):
        names = [x for x, first, second in at.fit.spec.correlations() if name in (first.name, second.name)]
        new = old.changed(correlated=frozenset(own - {name} for own in old.correlated))
        yield from at.dropping(f"{name} independent", new, max(map(at.wald, names)), len(names))
    for relation in sorted((relation for relation in old.relations if relation.names), key=str):
        new, names = old.changed(relations=old.relations - {relation}), relation.names
        yield from at.dropping(f"drop {relation}", new, max(map(at.wald, names)), len(names))


def effects(at: Stand) -> Iterator[Move]:
    old = at.structure
    varying = [name for name in ordered(old.effects) if at.wald(f"sd_{name}")]
    for name in ordered(at.space.effects.intersection(old.parameters) - old.effects):
        drop = nan if name in _KINKED else variance_drop(at.fit, name, varying)
        yield from at.adding(f"effect on {name}", old.changed(effects=old.effects | {name}), drop, 1)


def occasions(at: Stand) -> Iterator[Move]:
    old = at.structure
    absent = (at.space.effects & _BY_OCCASION).intersection(old.parameters) - old.occasions
    for name in ordered(absent) if at.space.occasion is not None else ():
        yield Move(f"effect on {name} by occasion", old.changed(occasions=old.occasions | {name}))


def correlations(at: Stand) -> Iterator[Move]:
    """Join two blocks."""
    old, fit = at.structure, at.fit
    if not at.space.correlations:
        return
    group = {name: frozenset([name]) for name in old.effects}
    group |= {name: own for own in old.correlated for name in own}
    scores = correlation_scores(fit, at.search.settings.seed, at.search.fitter.threads, None, rough=True)
    for join, score in scores.items():
        first, second = (group[own[0]] for own in join)
        joined, added, drop = first | second, len(first) * len(second), score.judged(fit.has_data.sum(), 1)[0]
        new = old.changed(correlated=old.correlated - {first, second} | {joined})
        # A correlation's score is near its fall, so it must promise more than others.
        if drop > added * at.penalty / 2:
            yield from at.adding(f"correlate {', '.join(ordered(joined))}", new, drop, added)


def sizes(at: Stand) -> Iterator[Move]:
    """One body weight on all flows and volumes, with the usual exponents, costs no parameter."""
    old = at.structure
    for weight in (c for c in at.covariates if _WEIGHT.fullmatch(c.name) and 0 < c.low < inf):
        scaled = (_FLOWS | _VOLUMES).intersection(old.parameters)
        others = {
            r
            for r in old.relations
            if not r.exponent and (r.covariate != weight or r.parameter not in scaled)
        }
        for change, exponent in (("allometric in", 0.75), ("proportional to", 1.0)):
            own = {
                Relation(x, weight, "power", f"{x}_{weight.name}", exponent if x in _FLOWS else 1.0)
                for x in scaled
            }
            yield Move(f"{change} {weight.name}", old.changed(relations=frozenset(others | own)))


def relations(at: Stand) -> Iterator[Move]:
    """Add one, or estimate a fixed exponent."""
    old, present = at.structure, {relation.pair: relation for relation in at.structure.relations}
    bare = old.changed(relations=frozenset()).specification(at.values, at.space.occasion)
    # A parameter without an effect may have lost it to a covariate, and cl and v always deserve a look.
    open_to = old.effects | {name for name, _ in present} | {"cl", "vmax", "v"}.intersection(old.parameters)
    usual = [forms_of(bare, name, x, [])[0] for name in ordered(open_to) for x in at.covariates]
    absent = [
        relation for relation in usual if relation.pair not in present or present[relation.pair].exponent
    ]
    extended = old.changed(relations=old.relations | set(absent)).specification(at.values, at.space.occasion)

    table = relation_table(
        at.fit, extended, absent, at.search.settings.seed, *at.search.fitter.where, rough=True
    )
    for relation, drop, df in zip(absent, table["drop"], table["df"], strict=True):
        new = old.changed(
            relations=frozenset(r for r in old.relations if r.pair != relation.pair) | {relation}
        )
        start = dict.fromkeys(relation.names, present.get(relation.pair, relation).exponent or 0.0)
        yield from at.adding(f"add {relation}", new, drop, df, start) if df else ()
