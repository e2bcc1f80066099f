"""A JSON Schema of the spec, with which editors complete and check one."""

from typing import Any

from cvl_sweep.metrics import OBJECTIVES
from cvl_sweep.spec.config import ARGS, TRIAL_SECTIONS
from cvl_sweep.spec.loading.keys import ARGUMENT, RULES, TRIAL_KEYS, Rule
from cvl_sweep.spec.sweep_config import SECTIONS

Schema = dict[str, Any]
_ARGUMENTS: Schema = {"patternProperties": {f"^(search\\.)?{ARGUMENT.pattern}$": {}}}


def _build_value_schema(rule: Rule) -> Schema:
    return {**rule.adapter.json_schema(), "description": str(rule)}


def _build_object_schema(properties: dict[str, Schema], **keywords: Any) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False, **keywords}


def _build_domain_schema(rule: Rule) -> Schema:
    value = _build_value_schema(rule)
    forms: list[Schema] = [{"type": "array", "items": value, "minItems": 1}]
    if rule.is_numeric:
        options: Schema = {
            "log": {"type": "boolean"},
            "points": {"type": "integer", "minimum": 2},
            "step": {"type": "number", "exclusiveMinimum": 0},
        }
        properties = {"low": value, "high": value, **options}
        forms.append(_build_object_schema(properties, required=["low", "high"]))
    return {"anyOf": forms}


def _build_layer(values: dict[str, Schema], sections: dict[str, Any]) -> dict[str, Schema]:
    """Returns the properties for `values` and for `search`, both dotted and nested."""
    domains = {key: _build_domain_schema(RULES[key]) for key in TRIAL_KEYS}
    layer = {**values, "search": _build_object_schema(domains, **_ARGUMENTS)}
    layer |= {f"search.{key}": domain for key, domain in domains.items()}
    for name, config_class in sections.items():
        keys = {key.partition(".")[2]: values[key] for key in values if key.startswith(f"{name}.")}
        for key, default in vars(config_class()).items():
            if key == ARGS:
                keys[key] = {"type": "object"}
            elif key != "objective":  # Its default depends on the store.
                keys[key] = {**keys[key], "default": default}
        layer[name] = _build_object_schema(keys)
    return layer


def build_spec_schema() -> Schema:
    values = {key: _build_value_schema(rule) for key, rule in RULES.items()}
    trial_values = {key: values[key] for key in TRIAL_KEYS}
    point = _build_object_schema({**trial_values, "variant": {"type": "string"}}, **_ARGUMENTS)
    fraction = {"type": "number", "minimum": 0, "maximum": 1}
    limits = _build_object_schema({"min": fraction, "max": fraction})
    variant = _build_object_schema(_build_layer(trial_values, TRIAL_SECTIONS), **_ARGUMENTS)
    values |= {
        "sweep.include": {"type": "array", "items": point},
        "sweep.exclude": {"type": "array", "items": {"type": "integer", "minimum": 0}},
        "sweep.constraints": _build_object_schema(dict.fromkeys(OBJECTIVES, limits)),
        "variants": {"type": "object", "additionalProperties": variant},
    }
    layer = _build_layer(values, SECTIONS)
    properties = {**layer, "demo": _build_object_schema(layer, **_ARGUMENTS)}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "cvl-sweep spec",
        **_build_object_schema(properties, required=["data"], **_ARGUMENTS),
    }
