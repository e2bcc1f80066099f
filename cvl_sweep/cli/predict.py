"""`predict`: answers questions with a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from cvl_sweep.cli.display.output import Json, Overwrite, print_fields, print_json
from cvl_sweep.errors import UserError
from cvl_sweep.utils.ownership import OutputWriter


def predict(
    source: Annotated[
        Path, typer.Argument(metavar="DIR", help="A sweep, a trial or a model file.")
    ],
    trial: Annotated[int | None, typer.Option(min=0, help="[default: the selected one]")] = None,
    split: Annotated[str | None, typer.Option(help="A split of the store. [default: test]")] = None,
    questions: Annotated[Path | None, typer.Option(help="A file of questions, instead.")] = None,
    images: Annotated[
        Path | None, typer.Option(help="A directory or zip with the images of --questions.")
    ] = None,
    image: Annotated[str | None, typer.Option(help="An image file, or an id in the store.")] = None,
    question: Annotated[str | None, typer.Option(help="What to ask about --image.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many answers to show for --image.")] = 5,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out", help="A .json, .csv or .parquet. [default: predictions.json or attention.png]"
        ),
    ] = None,
    data: Annotated[str | None, typer.Option(help="A store. [default: the trial's]")] = None,
    custom_model: Annotated[
        str | None,
        typer.Option(
            "--own-model", envvar="CVL_SWEEP_OWN_MODEL", help="Allow importing this model class."
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Answer a split, a file of questions, or one question about one image.

    \b
    cvl-sweep predict sweeps/vqacp --split test --out answers.csv
    cvl-sweep predict model.safetensors --questions questions.csv --images photos/
    cvl-sweep predict sweeps/vqacp --image cat.jpg --question "What color is it?"
    """
    if sum(option is not None for option in (split, questions, image)) > 1:
        raise UserError("--split, --questions and --image each say what to answer. Choose one.")
    if bool(image) != bool(question and question.strip()):
        raise UserError("--image and --question go together. Give both.")
    if images and (data or not questions):
        raise UserError("--images needs --questions, and takes the place of --data.")
    is_image_file = bool(image and Path(image).is_file())
    if image and output_path and not is_image_file:
        raise UserError(
            f"--image {image}: is not a file, and a store holds no pixels to draw attention on. "
            "Pass the image's file, or leave out --out."
        )
    from cvl_sweep.predicting.trial_lookup import find_model_path, find_trial_directory
    from cvl_sweep.results.formatting import SYNTHETIC_LABEL, format_percent

    model_path = find_model_path(source, trial)
    origin = find_trial_directory(model_path) or model_path
    from cvl_sweep.predicting.output_file import format_predictions
    from cvl_sweep.predicting.run import Predictor
    from cvl_sweep.results.store_location import find_sweep_directory

    predictor = Predictor(model_path, data, custom_model)
    inputs = (
        source,
        origin,
        find_sweep_directory(origin),
        predictor.store_location,
        questions,
        images,
        image,
    )
    writer = OutputWriter([Path(path) for path in inputs if path], overwrite)

    def describe_origin() -> str:
        return f"{origin}{SYNTHETIC_LABEL if predictor.is_synthetic else ''}"

    def print_result(**fields: object) -> None:
        print_json({"trial": str(origin), "synthetic": predictor.is_synthetic, **fields})

    if not image or not question:
        output_path = output_path or Path("predictions.json")
        writer.require_replaceable([output_path])
        if questions and images:
            predictions = predictor.predict_from_images(questions, images)
        else:
            predictions = predictor.predict_from_store(questions or split or "test")
        writer.write_files({output_path: format_predictions(predictions, output_path.suffix)})
        if as_json:
            print_result(answers=len(predictions), out=str(output_path))
        else:
            print(f"Wrote {output_path}: {len(predictions):,} answers from {describe_origin()}.")
        return
    attention_path, drawing = output_path or Path("attention.png"), None
    if is_image_file:
        explanation, drawing = predictor.explain_image_file(
            Path(image), question, top, attention_path.suffix
        )
    else:
        explanation = predictor.explain_stored_image(image, question, top)
    if drawing:
        writer.write_files({attention_path: drawing})
    elif output_path:
        raise UserError(f"{origin}: its model has no attention to draw. Leave out --out.")
    if as_json:
        print_result(
            answers=explanation.confidences, attention=str(attention_path) if drawing else None
        )
        return
    print_fields(
        {answer: format_percent(value) for answer, value in explanation.confidences.items()}
    )
    suffix = f" Its attention is drawn in {attention_path}." if drawing else ""
    print(f"From {describe_origin()}.{suffix}")
