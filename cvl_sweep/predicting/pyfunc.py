"""The loader module of the MLflow models that version 0.1.0 logged, which return only answers."""

from typing import Any

from cvl_sweep.predicting.mlflow_model import MlflowModel


class AnswerListModel(MlflowModel):
    def predict(self, model_input: Any, params: Any = None) -> list[str]:
        return super().predict(model_input)["answer"].tolist()


def _load_pyfunc(path: str) -> AnswerListModel:
    return AnswerListModel(path)
