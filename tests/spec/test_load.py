import json
import shutil
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from cvl_sweep.api.running import resolve_spec
from cvl_sweep.data.store.synthetic import build_synthetic
from cvl_sweep.errors import UserError
from cvl_sweep.spec.domains import Choice, Range
from cvl_sweep.spec.loading.bundled import list_bundled_specs
from cvl_sweep.spec.loading.keys import RULES
from cvl_sweep.spec.loading.load import format_spec, load_spec
from cvl_sweep.spec.loading.schema import build_spec_schema
from tests.samples import BUNDLED_SPEC, ROOT


def load_text(text, **options):
    Path("s.yaml").write_bytes(text.encode())
    return load_spec(Path("s.yaml"), **options)


def test_bundled_spec_loads():
    spec = load_spec(BUNDLED_SPEC)
    assert spec.trial.train.lr == 0.002
    assert spec.search["model.backbone"] == Choice(("gru", "lstm"))
    assert spec.search["method.M"] == Range(1.0, 100.0, log=True)


def test_set_wins_over_demo_and_fixes_a_searched_key():
    overrides = ["train.epochs=3", "method.M=5", "search.train.lr=[1e-3, 1e-2]"]
    spec = load_spec(BUNDLED_SPEC, demo=True, overrides=overrides)
    assert (spec.name, spec.data, spec.trial.model.hidden) == ("vqacp-demo", "synthetic", 64)
    assert (spec.trial.train.epochs, spec.trial.method.M) == (3, 5)
    assert "method.M" not in spec.search
    assert "method.M" not in spec.include[0]
    assert spec.search["train.lr"] == Choice((0.001, 0.01))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n  ", "\n\t").replace(": ", ":\t"),
        lambda text: text.replace("method", "Method").replace("gru", "GRU").replace(".M", ".m"),
        lambda text: "\n\n---\n" + text.replace("\n", "  \n\n"),
    ],
)
def test_encoding_tabs_and_case_do_not_change_spec(save):
    assert load_text(save(BUNDLED_SPEC.read_text())) == load_spec(BUNDLED_SPEC)


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("method: {gama: 0.1}", ["unknown key method.gama", "Did you mean method.gamma?"]),
        ("serach: {}", ["Did you mean search?"]),
        ("epochs: 3", ["Did you mean train.epochs?"]),
        ("search: {method.mixrate: [0]}", ["Did you mean search.method.mix_rate?"]),
        ("method: {gamma: 1}", ["method.gamma is 1", "above 0 and below 1"]),
        ("train: {epochs: 2.5}", ["whole number"]),
        ("train: {epochs: true}", ["whole number"]),
        ("train: {lr: .nan}", ["a number above 0"]),
        ("train.lr: 0,002", ["decimal point"]),
        ("train: {lr: [1, 2]}", ["search.train.lr"]),
        ("train: 3", ["must hold settings"]),
        ("model: {backbone: lstn}", ["gru or lstm", "Did you mean lstm?"]),
        ("search: {method.M: {low: 5, high: 2}}", ["empty range"]),
        ("search: {method.M: []}", ["empty list"]),
        ("search: {method.M: {low: 1}}", ["low: 1, high: 2"]),
        ("search: {method.M: {low: 1, hihg: 2}}", ["Did you mean high?"]),
        ("search: {method.mix_rate: {low: 0, high: 2}}", ["at most 1"]),
        ("search: {method.mix_rate: {low: 0, high: 1, log: true}}", ["Start above 0"]),
        ("search: {model.backbone: {low: 1, high: 2}}", ["[gru, lstm]"]),
        ("search: {sweep.trials: [1, 2]}", ["cannot vary"]),
        ("sweep: {objective: test/accuracy}", ["makes the test meaningless"]),
        ("sweep: {objective: bound/theorem4}", ["voids the bounds"]),
        ("sweep: {include: [{method.M: 2}]}", ["not searched"]),
        ("resources: {gpus_per_trial: many}", ["or auto"]),
        ("name: ../elsewhere", ["cannot name a directory"]),
        ("sweep: {time_limit: 90}", ["90m, 12h"]),
        ("sweep: {refit: 2}", ["true or false"]),
        ("method: {name: lhm}", ["package.module:name", "Did you mean lmh?"]),
        ("method: {name: 'absent:Thing'}", ["cannot be imported", "working directory"]),
        ("model: {name: 'pathlib:Path'}", ["subclass of cvl_sweep.models.Model"]),
        ("method.args.rate: 2", ["no argument of a class"]),
        ("train: {refit_epochs: 2}", ["sweep.refit"]),
        ("search: {method.M: {low: 1, high: 2, step: 0.3}}", ["does not divide"]),
        ("search: {method.M: {low: 1, high: 2, step: 0}}", ["step is 0", "above 0"]),
        ("search: {method.M: {low: 1, high: 2, step: 1e-9}}", ["more than 10,000 steps"]),
        ("search: {method.M: {low: 1, high: 2, step: 1, log: true}}", ["both log and step"]),
        ("search: {method.partners: {low: 1, high: 2, step: 0.5}}", ["whole number"]),
        ("sweep.constraints: {test/accuracy: {min: 0.4}}", ["makes the test meaningless"]),
        ("sweep.constraints: {val/acuracy: {min: 0.4}}", ["Did you mean val/accuracy?"]),
        ("sweep.constraints: {val/accuracy: {min: 42}}", ["at most 1"]),
        ("sweep.constraints: {val/accuracy: 0.4}", ["{min: 0.42}"]),
        ("sweep.constraints: {val/accuracy: {min: 0.5, max: 0.4}}", ["min above its max"]),
        ("sweep.exclude: 3", ["must be a list"]),
        ("sweep.time_budget: soon", ["90m, 12h"]),
        ("method.warmup: 20", ["takes 20 of 20 epochs"]),
        ("variants: {a: {method.intervine: image}}", ["Did you mean method.intervene?"]),
        ("variants: {a: {sweep.trials: 3}}", ["cannot vary"]),
        ("variants: {a: {train.seed: 3}}", ["share their seeds"]),
        ("variants: {a: {}, b: {method.intervene: image}}", ["exactly as the variant a"]),
        ("variants: {a: {method.name: lmh}, b: {method: {name: lmh, M: 2}}}", ["exactly as"]),
        ("variants: {erm: {method.M: 2}}", ["baseline's name"]),
        ("variants: [a, b]", ["must hold settings"]),
        ("data: again", ["duplicate key", "Keep one"]),
        ("Data: again", ["set twice"]),
        ("train: {epochs: 3}}", ["not valid YAML"]),
    ],
)
def test_error_names_its_line(cli, line, phrases):
    Path("s.yaml").write_text(f"data: synthetic\n\n{line}\n")
    assert cli("run", "s.yaml").assert_refused("s.yaml, line 3: ", *phrases)
    assert not Path("sweeps").exists()


def test_errors_without_line_name_their_source(cli):
    assert cli("run", "absent.yaml").assert_refused("absent.yaml", "No such file")
    assert cli("run", BUNDLED_SPEC, "--set", "train.epoch=1").assert_refused(
        "--set", "train.epochs?"
    )
    assert cli("run", BUNDLED_SPEC, "--set", "train.epochs").assert_refused("KEY=VALUE")
    for text, phrase in [("", "is not a spec"), ("name: x", "has no `data`")]:
        Path("s.yaml").write_text(text)
        assert cli("run", "s.yaml").assert_refused("s.yaml", phrase)


@given(st.floats(1e-9, 1e3), st.integers(1, 50), st.sampled_from(["no", "1e3", "a b", "007"]))
def test_formatted_spec_round_trips(lr, max_partners, name):
    overrides = [f"train.lr={lr!r}", f"search.method.partners={{low: 1, high: {max_partners + 1}}}"]
    spec = replace(load_spec(BUNDLED_SPEC, demo=True, overrides=overrides), name=name)
    assert load_text(format_spec(spec)) == spec


def test_variants_and_selection_keys_round_trip_and_fit_schema():
    spec = load_text(
        "data: synthetic\n"
        "variants:\n  τ = 1: {model.prior_removal: 1}\n"
        "  b: {search.method.M: {low: 1, high: 3, step: 1}}\n"
        "sweep: {exclude: [2], constraints: {val/accuracy: {min: 0.4}}, include: [{method.M: 2}]}"
    )
    assert load_text(format_spec(spec)) == spec
    jsonschema.validate(YAML(typ="safe").load(format_spec(spec)), build_spec_schema())


@pytest.mark.parametrize("text", ["2024.10", "007", "1e3", "0x10", "1_000", "True", "2024-13-45"])
def test_text_is_never_parsed_as_number(text):
    spec = load_text(f"name: {text}\ndata: x", overrides=[f"data={text}"])
    assert (spec.name, spec.data) == (text, text)


def test_tab_inside_quotes_survives():
    spec = load_text("name:\tx\t# it's\ndata:\t'a\tb'\nresources.cache_dir: \"c\td\"")
    assert (spec.name, spec.data, spec.resources.cache_dir) == ("x", "a\tb", "c\td")


def test_accented_name_is_normalised():
    assert load_text("name: e\u0301te\u0301\ndata: x").name == "\u00e9t\u00e9"
    assert load_text("data: x", overrides=["name=\udcc3\udca9"]).name == "\u00e9"  # ASCII locale.


def test_custom_arguments_follow_annotations_and_defaults(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("typed_method.py").write_text(
        "from cvl_sweep.methods.erm import Erm\n"
        "class Typed(Erm):\n"
        "    def __init__(self, config, task, rate=0.5, flag=True, tag='', depth: 'int' = 1,\n"
        "                 scale: float | None = None, other=None): pass\n"
    )
    text = "data: x\nmethod: {name: 'typed_method:Typed', args: {flag: no, tag: 007, other: 2}}\n"
    spec = load_text(
        text + "search.method.args: {rate: &r {low: 0, high: 1}, scale: *r, depth: *r}"
    )
    assert spec.trial.method.args == {"flag": False, "tag": "007", "other": 2}
    assert [domain.is_integer for domain in spec.search.values()] == [False, False, True]
    with pytest.raises(UserError, match=r"depth is 1\.5, but must be a whole number"):
        load_text(text, overrides=["method.args.depth=1.5"])


@pytest.mark.parametrize(
    "assignment",
    ["data={}", "train.lr={}", "{}", "{}=1", "data=[{}", "name={}", "sweep.start_from={}"],
)
def test_error_has_no_credential(cli, assignment):
    assignment = assignment.format("absent://KEY:SECRET@bucket/x")
    outcome = cli("run", BUNDLED_SPEC, "--demo", "--set", assignment)
    assert outcome.assert_refused()
    assert "SECRET" not in outcome.err + outcome.out


def test_stored_spec_follows_move_and_refuses_rebuilt_store(small_store):
    shutil.copytree(small_store, "project/data/small")
    Path("project/runs/a").mkdir(parents=True)
    spec = resolve_spec(load_text("data: project/data/small"))
    Path("project/runs/a/spec.yaml").write_text(format_spec(spec))
    Path("project").rename("moved")
    assert resolve_spec("moved/runs/a/spec.yaml").data == str(Path("moved/data/small").absolute())
    shutil.rmtree("moved/data/small")
    build_synthetic(Path("moved/data/small"), images=120)
    with pytest.raises(UserError, match="rebuilt"):
        resolve_spec("moved/runs/a/spec.yaml")
    assert resolve_spec(load_spec("moved/runs/a/spec.yaml", overrides=["data=moved/data/small"]))


def test_default_objective_follows_store(monkeypatch):
    monkeypatch.setattr("cvl_sweep.api.running.get_default_objective", lambda data: "val/accuracy")
    assert (
        resolve_spec(resolve_spec(load_text("data: synthetic"))).sweep.objective == "val/accuracy"
    )
    explicit = load_text("data: synthetic\nsweep.objective: val/shifted_accuracy")
    assert resolve_spec(explicit).sweep.objective == "val/shifted_accuracy"


def test_formatted_spec_has_no_password():
    spec = load_text("data: s3://key:se/cret@bucket/vqa@2?region=x")
    assert "cret" not in format_spec(spec)


@given(st.lists(st.sampled_from([*"{}[]:,-\n &*!?", "data: x\n", "search", "train", "lr", "1"])))
def test_any_text_loads_or_gets_a_message(pieces):
    try:
        assert load_text("".join(pieces)).data
    except UserError as error:
        assert "s.yaml" in str(error)


def test_grid_spans_range():
    assert Range(1.0, 100.0, log=True).list_grid_values() == (1, 10, 100)
    assert Range(1, 2, points=5).list_grid_values() == (1, 2)


@pytest.mark.parametrize("name", list_bundled_specs())
def test_init_copies_a_spec_that_loads_and_fits_its_schema(cli, name):
    assert cli("init", name).code == 0
    assert load_spec(f"{name}.yaml") == load_spec(name)
    assert load_spec(name, demo=True).data == "synthetic"
    schema = json.loads(Path("cvl-sweep.schema.json").read_text())
    for text in (Path(f"{name}.yaml").read_text(), format_spec(load_spec(name))):
        jsonschema.validate(YAML(typ="safe").load(text), schema)
    for invalid in ({"method": {"gama": 0.1}}, {"search": {"method.M": [0]}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"data": "x", **invalid}, schema)
    assert cli("init", name).assert_refused("already exists")
    assert cli("run", "vqacpp").assert_refused("Did you mean vqacp?")


def test_manual_lists_every_key():
    manual = (ROOT / "docs/spec.md").read_text()
    assert [key for key in RULES if f"`{key}`" not in manual] == []
