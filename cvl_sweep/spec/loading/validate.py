"""Builds a spec from nodes by dotted key, or raises an error that names the line and the fix."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cvl_sweep.errors import UserError
from cvl_sweep.spec.components import COMPONENTS, is_custom
from cvl_sweep.spec.config import Settings, TrialConfig, build_section
from cvl_sweep.spec.domains import Choice, Domain, Range
from cvl_sweep.spec.loading.consistency import require_consistent
from cvl_sweep.spec.loading.document import Node
from cvl_sweep.spec.loading.keys import ARGUMENT, RULES, Rule, build_argument_rules, resolve_key
from cvl_sweep.spec.space import Constraints, Spec
from cvl_sweep.spec.sweep_config import ResourcesConfig, SweepConfig
from cvl_sweep.spec.variants import METHOD, SEED, VARIANT, VariantSpec

SEARCH, VARIANTS = "search.", "variants"
INCLUDE, EXCLUDE, CONSTRAINTS = "sweep.include", "sweep.exclude", "sweep.constraints"
MAX_STEP_COUNT = 10_000

Nodes = dict[str, Node]
_Rules = Mapping[str, Rule]
_POINT_COUNT = Rule((int,), {"ge": 2, "le": 1000})
_TRIAL_NUMBER = Rule((int,), {"ge": 0})
_FRACTION = Rule((float,), {"ge": 0, "le": 1})
_NAME = re.compile(r"\w[\w .+=-]{0,99}")


def validate_spec(
    nodes: Nodes, variants: Mapping[str, tuple[Node, Nodes]], points: Sequence[tuple[Node, Nodes]]
) -> Spec:
    """`variants` and `points` pair each variant, and each included point, with its entries."""
    rules = _collect_rules([nodes, *(entries for _, entries in variants.values())])
    values = _validate_values(nodes, rules)
    items = nodes[EXCLUDE].list_items(EXCLUDE, "[3, 7]") if EXCLUDE in nodes else []
    spec = Spec(
        name=_validate_name(str(values["name"]), nodes["name"]),
        data=str(values["data"]),
        data_fingerprint=str(values.get("data_fingerprint", "")),
        trial=TrialConfig.from_settings(values),
        search=_validate_search(nodes, rules),
        variants={name: _validate_variant(name, *entry, rules) for name, entry in variants.items()},
        include=tuple(
            _validate_values(point, {**rules, VARIANT: RULES["name"]}) for _, point in points
        ),
        exclude=tuple(sorted({int(_TRIAL_NUMBER.validate(EXCLUDE, item)) for item in items})),
        constraints=_validate_constraints(nodes[CONSTRAINTS]) if CONSTRAINTS in nodes else {},
        sweep=build_section(SweepConfig, "sweep", values),
        resources=build_section(ResourcesConfig, "resources", values),
        key_locations={key.removeprefix(SEARCH): node.location for key, node in nodes.items()}
        | {f"{VARIANTS}.{name}": node.location for name, (node, _) in variants.items()},
    )
    require_consistent(spec)
    for point, (node, _) in zip(spec.include, points, strict=True):
        if (spec.variants or VARIANT in point) and not spec.find_variants(point):
            names = ", ".join(variant.name for variant in spec.list_variants())
            raise node.create_error(f"this item of {INCLUDE} fits none of the variants {names}.")
    return spec


def validate_point(spec: Spec, nodes: Nodes) -> Settings:
    rules = dict(RULES)
    for component in spec.list_custom_components():
        rules = build_argument_rules(*component) | rules
    return _validate_values(nodes, rules)


def _collect_rules(layers: Iterable[Nodes]) -> _Rules:
    """Returns the built-in keys' rules, and those of the custom classes that `layers` name."""
    rules = dict(RULES)
    for nodes in layers:
        for section in COMPONENTS:
            key = f"{section}.name"
            name_nodes = [nodes[key]] if key in nodes else []
            if SEARCH + key in nodes and nodes[SEARCH + key].is_list:
                name_nodes += [item for _, item in nodes[SEARCH + key].iter_children()]
            for node in name_nodes:
                if is_custom(name := str(RULES[key].validate(key, node))):
                    try:
                        rules = build_argument_rules(section, name) | rules
                    except UserError as error:
                        raise node.create_error(f"{key}: {error}") from error
    return rules


def _get_rule(key: str, node: Node, rules: _Rules) -> Rule:
    if key not in rules:
        arguments = ", ".join(sorted(filter(ARGUMENT.fullmatch, rules)))
        hint = f"Theirs are {arguments}." if arguments else "Remove it, or name your class."
        raise node.create_error(f"{key} is no argument of a class that the spec names. {hint}")
    return rules[key]


def _validate_values(nodes: Nodes, rules: _Rules) -> Settings:
    return {
        key: _get_rule(key, node, rules).validate(key, node)
        for key, node in nodes.items()
        if key in rules or ARGUMENT.fullmatch(key)
    }


def _validate_name(name: str, node: Node) -> str:
    name = unicodedata.normalize("NFC", name)
    letters = "".join(char for char in name if not unicodedata.category(char).startswith("M"))
    if not _NAME.fullmatch(letters):
        raise node.create_error(
            f"the name {name!r} cannot name a directory. "
            "Use up to 100 letters, digits, `-` and `_`."
        )
    return name


def _validate_variant(name: str, node: Node, entries: Nodes, rules: _Rules) -> VariantSpec:
    variant = VariantSpec(_validate_values(entries, rules), _validate_search(entries, rules))
    if not name.strip() or not name.isprintable() or len(name) > 100:
        raise node.create_error(f"{name!r} cannot name a variant. Use 1 to 100 characters.")
    if SEED in variant.settings or SEED in variant.search:
        raise node.create_error(
            f"the variant {name} sets {SEED}, but variants share their seeds. Set sweep.confirm."
        )
    if METHOD in variant.search:
        raise node.create_error(f"the variant {name} searches {METHOD}. Make each one a variant.")
    if repeated_keys := variant.settings.keys() & variant.search.keys():
        raise node.create_error(
            f"the variant {name} both fixes and searches {min(repeated_keys)}. Keep one."
        )
    return variant


def _validate_constraints(node: Node) -> Constraints:
    constraints = {}
    for written_name, child in node.list_entries(CONSTRAINTS):
        name_node = Node(written_name, child.origin, child.line)
        name = str(RULES["sweep.objective"].validate(f"a key of {CONSTRAINTS}", name_node))
        limits = {
            resolve_key(key, item, ["min", "max"]): float(
                _FRACTION.validate(f"{name}: {key}", item)
            )
            for key, item in (child.iter_children() if child.is_mapping else ())
        }
        if not limits:
            raise child.create_error(f"{name} needs a limit, such as {{min: 0.42}}.")
        if limits.get("min", 0) > limits.get("max", 1):
            raise child.create_error(f"{name} has a min above its max. No trial can meet both.")
        constraints[name] = limits
    return constraints


def _validate_search(nodes: Nodes, rules: _Rules) -> dict[str, Domain]:
    searched = {key.removeprefix(SEARCH): nodes[key] for key in nodes if key.startswith(SEARCH)}
    return {
        key: _validate_domain(key, node, _get_rule(key, node, rules))
        for key, node in searched.items()
    }


def _validate_domain(key: str, node: Node, rule: Rule) -> Domain:
    if node.is_list:
        if not node.value:
            raise node.create_error(f"{key} has an empty list to search. Give at least one value.")
        values = (rule.validate(key, item) for _, item in node.iter_children())
        return Choice(tuple(dict.fromkeys(values)))
    if not rule.is_numeric:
        example = "true, false" if bool in rule.members else ", ".join(rule.words)
        raise node.create_error(f"{key} needs a list to search, such as [{example}].")
    children = node.iter_children() if node.is_mapping else ()
    names = ["low", "high", "log", "points", "step"]
    options = {resolve_key(name, child, names): child for name, child in children}
    ends: list[Any] = [rule.validate(key, options[end]) for end in names[:2] if end in options]
    if len(ends) < 2 or any(isinstance(end, str) for end in ends):
        raise node.create_error(
            f"{key} needs a list, or a range such as {{low: 1, high: 2}}, to search."
        )
    step_rule = Rule(tuple(item for item in (int, float) if item in rule.members), {"gt": 0})
    option_rules = {"log": Rule((bool,)), "points": _POINT_COUNT, "step": step_rule}
    values_by_name: dict[str, Any] = {
        name: option_rule.validate(f"{key}: {name}", options[name])
        for name, option_rule in option_rules.items()
        if name in options
    }
    is_integer = all(isinstance(value, int) for value in (*ends, values_by_name.get("step", 1)))
    low, high = ends if is_integer else map(float, ends)
    domain = Range(low, high, **values_by_name)
    if problem := _find_range_problem(domain):
        raise node.create_error(f"{key} has {problem}")
    return domain


def _find_range_problem(domain: Range) -> str | None:
    low, high = domain.low, domain.high
    if low >= high:
        return f"an empty range: low {low:g} is not below high {high:g}. Widen it, or give a list."
    if domain.log and low <= 0:
        return f"a log range that starts at {low:g}. Start above 0, or drop log."
    if domain.step is None:
        return None
    if domain.log:
        return "both log and step. Drop one, or give a list."
    if (high - low) / domain.step > MAX_STEP_COUNT:
        return f"more than {MAX_STEP_COUNT:,} steps. Use a larger step, or none."
    if high not in domain:
        return f"a step of {domain.step:g}, which does not divide {low:g} to {high:g}. Change one."
    return None
