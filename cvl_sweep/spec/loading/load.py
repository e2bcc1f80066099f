"""Reads a spec with its overrides, and formats a resolved one."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cvl_sweep.errors import redact_credentials
from cvl_sweep.spec.components import COMPONENTS
from cvl_sweep.spec.config import ARGS, SYNTHETIC, Settings
from cvl_sweep.spec.loading.bundled import find_spec
from cvl_sweep.spec.loading.document import (
    Node,
    decode_as_utf8,
    format_yaml,
    parse_assignment,
    read_document,
)
from cvl_sweep.spec.loading.keys import ARGUMENT, RULES, TRIAL_KEYS, resolve_key
from cvl_sweep.spec.loading.validate import (
    CONSTRAINTS,
    EXCLUDE,
    INCLUDE,
    SEARCH,
    VARIANTS,
    Nodes,
    validate_point,
    validate_spec,
)
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.sweep_config import SECTIONS
from cvl_sweep.spec.variants import VARIANT
from cvl_sweep.utils.ownership import JOURNAL
from cvl_sweep.utils.relocation import find_moved_store

DEMO, FINGERPRINT = "demo", "data_fingerprint"

_VARIANT_KEYS = [*TRIAL_KEYS, *(SEARCH + key for key in TRIAL_KEYS)]
_KEYS = list(dict.fromkeys([*RULES, INCLUDE, EXCLUDE, CONSTRAINTS, VARIANTS, *_VARIANT_KEYS]))
_GROUPS = {
    key.lower()[: dot.start()]
    for key in (
        *_KEYS,
        *(f"{prefix}{name}.{ARGS}." for name in COMPONENTS for prefix in ("", SEARCH)),
    )
    for dot in re.finditer(r"\.", key)
}


def load_spec(path: Path | str, *, demo: bool = False, overrides: Sequence[str] = ()) -> Spec:
    """Reads and validates a spec.

    Args:
        path: A YAML file, or the name of a bundled spec.
        demo: Applies the file's `demo` block, on the synthetic store.
        overrides: `KEY=VALUE` assignments, which are applied last.

    Raises:
        UserError: With the file, the line and the fix.
    """
    path = find_spec(Path(path))
    document = read_document(path)
    if not document.is_mapping:
        raise document.create_error("is not a spec. Begin with `name: NAME` and `data: STORE`.")
    entries = list(document.iter_children())
    demos = [node for key, node in entries if key.lower() == DEMO]
    nodes = _collect_nodes([(key, node) for key, node in entries if key.lower() != DEMO])
    # Every spec.yaml that cvl-sweep stores has both keys, and its store may have moved with it.
    is_stored = path.name == "spec.yaml" and {"train.refit_epochs", INCLUDE} <= nodes.keys()
    demo_layer = _collect_nodes(demos[0].list_entries(DEMO)) if demos else {}
    layers = [{"data": Node(SYNTHETIC, "--demo"), **demo_layer}] if demo else []
    layers += [_collect_nodes([parse_assignment(assignment)]) for assignment in overrides]

    name_node = nodes.get("name") or Node(decode_as_utf8(path.stem), str(path))
    if demo:  # A demo must never share a directory or an experiment with real results.
        name_node = replace(name_node, value=f"{RULES['name'].validate('name', name_node)}-demo")
    nodes["name"] = name_node
    overridden_keys = {key for layer in layers for key in layer}
    if "data" in overridden_keys:
        nodes.pop(FINGERPRINT, None)
    for layer in layers:
        for key in layer:
            nodes.pop(SEARCH + key, None)
        nodes |= layer
    if "data" not in nodes:
        raise document.create_error(
            "has no `data`. Add `data: STORE`, the directory that `data import` wrote."
        )
    variants = _collect_variants(nodes.get(VARIANTS), overridden_keys)
    spec = validate_spec(nodes, variants, _collect_points(nodes, variants, overridden_keys))
    if is_stored and "data" not in overridden_keys:
        fingerprint = spec.data_fingerprint or _read_journal_fingerprint(path)
        data = find_moved_store(spec.data, path.parent, fingerprint or None)
        spec = replace(spec, data=data, data_fingerprint=fingerprint)
    return spec


def _read_journal_fingerprint(spec_path: Path) -> str:
    """A trial's spec.yaml from release 0.1.0 has no fingerprint, but its sweep's journal does."""
    trials_directory = spec_path.resolve().parent.parent
    journal_path = (
        trials_directory.with_name(JOURNAL) if trials_directory.name == "trials" else None
    )
    if journal_path is None or not journal_path.is_file():
        return ""
    with journal_path.open("rb") as file:
        match = re.search(rb'"data": ?"(\w+)"', file.read(4096))
    return match[1].decode() if match else ""


def parse_point(spec: Spec, assignments: Sequence[str]) -> Settings:
    """Validates `KEY=VALUE` assignments to the trial keys of `spec`."""
    nodes: Nodes = {}
    for assignment in assignments:
        nodes |= _collect_nodes([parse_assignment(assignment)], TRIAL_KEYS)
    return validate_point(spec, nodes)


def _iter_leaves(key: str, node: Node) -> Iterator[tuple[str, Node]]:
    if key.lower() not in _GROUPS:
        yield key, node
        return
    for name, child in node.list_entries(key):
        yield from _iter_leaves(f"{key}.{name}", child)


def _collect_nodes(entries: Sequence[tuple[str, Node]], known_keys: list[str] = _KEYS) -> Nodes:
    """Returns nodes by dotted key, whether the keys were written dotted or nested."""
    nodes: Nodes = {}
    for entry in entries:
        for written_key, node in _iter_leaves(*entry):
            bare_key = written_key.lower().removeprefix(SEARCH)
            is_shared = bare_key in RULES and bare_key not in TRIAL_KEYS
            if is_shared and written_key.lower() not in known_keys:
                raise node.create_error(
                    f"{written_key} cannot vary. Only model, method and train keys can."
                )
            is_top_level = "." not in written_key and known_keys is _KEYS
            groups = [*SECTIONS, "search", DEMO] if is_top_level else []
            is_argument = ARGUMENT.fullmatch(written_key.removeprefix(SEARCH))
            key = (
                written_key if is_argument else resolve_key(written_key, node, known_keys + groups)
            )
            if key in nodes or key == DEMO:
                raise node.create_error(f"{key} is set twice, or in the wrong section. Keep one.")
            nodes[key] = node
    return nodes


def _collect_variants(
    node: Node | None, overridden_keys: set[str]
) -> dict[str, tuple[Node, Nodes]]:
    """Returns each variant's node and its entries, less the searches that an override fixed."""
    variants = {}
    for written_name, child in node.list_entries(VARIANTS) if node else ():
        name = unicodedata.normalize("NFC", written_name)
        nodes = _collect_nodes(child.list_entries(f"the variant {name}"), _VARIANT_KEYS)
        for key in overridden_keys:
            nodes.pop(SEARCH + key, None)
        variants[name] = child, nodes
    return variants


def _collect_points(
    nodes: Nodes, variants: dict[str, tuple[Node, Nodes]], overridden_keys: set[str]
) -> list[tuple[Node, Nodes]]:
    """Returns the items of `sweep.include`, less the keys that an override fixed."""
    if INCLUDE not in nodes:
        return []
    all_keys = {*nodes, *(key for _, entries in variants.values() for key in entries)}
    points = []
    for item in nodes[INCLUDE].list_items(INCLUDE, "[{method.M: 10}]"):
        entries = item.list_entries(f"each item of {INCLUDE}")
        point = _collect_nodes(entries, [*TRIAL_KEYS, VARIANT])
        for key in [key for key in point if key != VARIANT and SEARCH + key not in all_keys]:
            if key not in overridden_keys:
                raise point[key].create_error(
                    f"{INCLUDE} sets {key}, which is not searched. Add it to `search`."
                )
            del point[key]
        points.append((item, point))
    return points


def format_spec(spec: Spec) -> str:
    """Returns YAML that states every setting, so that later defaults cannot change its meaning."""
    variants = {
        name: {
            **variant.settings,
            "search": {key: domain.to_yaml() for key, domain in variant.search.items()},
        }
        for name, variant in spec.variants.items()
    }
    return format_yaml(
        {
            "name": spec.name,
            "data": redact_credentials(spec.location),
            **({FINGERPRINT: spec.data_fingerprint} if spec.data_fingerprint else {}),
            **{name: vars(values) for name, values in vars(spec.trial).items()},
            "search": {key: domain.to_yaml() for key, domain in spec.search.items()},
            **({VARIANTS: variants} if variants else {}),
            "sweep": {
                **vars(spec.sweep),
                "include": [dict(point) for point in spec.include],
                "exclude": list(spec.exclude),
                "constraints": {name: dict(limits) for name, limits in spec.constraints.items()},
            },
            "resources": vars(spec.resources),
        }
    )
