"""Combines the caller's model and options into the list of models that a frame is tested against."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from detectpp.errors import InputError
from detectpp.io.tensors.headerless import RawForm
from detectpp.models import keys
from detectpp.models.exported import has_export_suffix, read_export
from detectpp.models.exported.facts import ExportFile
from detectpp.models.exported.graph import Port
from detectpp.models.load import (
    ModelSource,
    identifiable_names,
    load_model,
    preset,
    preset_names,
    shared_lists,
    with_options,
)
from detectpp.models.spec import Export, ModelSpec
from detectpp.models.stored import NamedTensor, PinnedTensor


class CandidateModels(NamedTuple):
    """The model that the caller named, or else all the presets that the tensors could come from."""

    specs: Sequence[ModelSpec]
    is_named: bool  # if True there is one spec. Otherwise the model must be identified from the tensors
    options: Mapping[str, Any]  # validated flat keys, already applied to the specs
    file: ExportFile | None = None
    priors_file: str | None = None  # the option `priors`, if it was given as a file

    @classmethod
    def only(cls, spec: ModelSpec) -> "CandidateModels":
        """Return candidates that consist of this one model, without options."""
        return cls([spec], True, {})

    @property
    def files(self) -> list[str | Path]:
        """Return the extra files that were read, such as labels and priors. No output may overwrite them."""
        paths = [*self.specs[0].files, *(self.file.paths if self.file else ()), self.priors_file]
        return [path for path in paths if path]

    @property
    def raw_forms(self) -> list[RawForm]:
        """Return the shapes and types with which to read headerless files."""
        return self.specs[0].raw_forms or (self.file.raw_forms if self.file else [])

    @property
    def is_quantised(self) -> bool:
        """Return True if the options, the model file or the export's file give a scale and a zero point."""
        return bool(self.specs[0].stored.quant) or any(tensor.quant for tensor in self._described_tensors)

    @property
    def tensor_names(self) -> list[str]:
        """Return the tensor names that the model file, the export's file or the option `ignore` mention."""
        return [*(tensor.name for tensor in self._described_tensors), *self.specs[0].stored.ignore]

    @property
    def _described_tensors(self) -> Sequence[PinnedTensor | NamedTensor | Port]:
        """Return the tensors that the model file describes, or else the outputs of the export's file."""
        spec = self.specs[0]
        if spec.pinned:
            return spec.pinned.tensors
        return spec.stored.tensors or (self.file.outputs if self.file else ())

    def exports_of(self, spec: ModelSpec) -> list[Export]:
        """Return the exports of `spec` to try.

        If no model was named, skip those that depend on the sizes of priors, because no tensor shows these sizes.
        """
        if self.is_named:
            return [*spec.exports, *shared_lists(spec)]
        return [export for export in spec.exports if export.name in spec.identify and not spec.hides_priors(export)]

    def with_options(self, values: Mapping[str, Any]) -> "CandidateModels":
        """Return a copy with more validated options applied to every model."""
        specs = [with_options(spec, values) for spec in self.specs]
        return self._replace(specs=specs, options={**self.options, **values})


def candidate_models(model: ModelSource, options: Mapping[str, Any]) -> CandidateModels:
    """Load `model` and apply the options. Without a model or anchors, load all presets that can be identified."""
    values, priors = keys.checked(options), options.get("priors")
    priors_file = os.fspath(priors) if isinstance(priors, str | os.PathLike) else None
    file = read_export(model) if model and is_export(model) else None
    if file and file.has_damaged_labels and "labels" not in values:
        raise InputError(f"{model}: the class names in its metadata cannot be read; give `labels`")
    if file:
        model, values = None, file.options | values
    if model is not None or "anchors" in values:
        return CandidateModels([load_model(model, values)], True, values, file, priors_file)
    presets = [spec for spec in presets_with(values, identifiable_names()) if not file or file.allows(spec)]
    return CandidateModels(presets, False, values, file, priors_file)


def is_export(model: str | os.PathLike[str]) -> bool:
    """Return True if `model` is an export's file or folder. A preset wins over a folder of the same name."""
    return has_export_suffix(model) or (model not in preset_names() and os.path.isdir(model))


def presets_with(options: Mapping[str, Any], names: Iterable[str] | None = None) -> list[ModelSpec]:
    """Return the presets that accept these validated options, with the options applied."""
    specs = []
    for name in preset_names() if names is None else names:
        with suppress(InputError):
            specs.append(with_options(preset(name), options))
    return specs
