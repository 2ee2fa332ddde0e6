"""All that the caller says of a model: one model, or the presets that it may be."""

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
    specs: Sequence[ModelSpec]
    is_named: bool  # then there is one spec. Otherwise the tensors must show which one it is
    options: Mapping[str, Any]  # checked keys, which the specs have already
    file: ExportFile | None = None

    @classmethod
    def only(cls, spec: ModelSpec) -> "CandidateModels":
        return cls([spec], True, {})

    @property
    def files(self) -> tuple[Path, ...]:
        """Those that were read beside the one that the caller named, which no output may replace."""
        return self.specs[0].files + (self.file.paths if self.file else ())

    @property
    def raw_forms(self) -> list[RawForm]:
        return self.specs[0].raw_forms or (self.file.raw_forms if self.file else [])

    @property
    def is_quantised(self) -> bool:
        return bool(self.specs[0].stored.quant) or any(each.quant for each in self._described)

    @property
    def tensor_names(self) -> list[str]:
        """Those by which a tensor may be given its part."""
        return [*(each.name for each in self._described), *self.specs[0].stored.ignore]

    @property
    def _described(self) -> Sequence[PinnedTensor | NamedTensor | Port]:
        spec = self.specs[0]
        return spec.pinned.tensors if spec.pinned else spec.stored.tensors or (self.file.outputs if self.file else ())

    def exports_of(self, spec: ModelSpec) -> list[Export]:
        """Return the exports to try. Without a name, none that needs sizes of priors, which no tensor shows."""
        if self.is_named:
            return [*spec.exports, *shared_lists(spec)]
        return [each for each in spec.exports if each.name in spec.identify and not spec.hides_priors(each)]

    def with_options(self, values: Mapping[str, Any]) -> "CandidateModels":
        specs = [with_options(spec, values) for spec in self.specs]
        return self._replace(specs=specs, options={**self.options, **values})


def candidate_models(model: ModelSource, options: Mapping[str, Any]) -> CandidateModels:
    """Load what `model` names, and apply the options. Without a model or anchors, load the presets to identify."""
    values = keys.checked(options)
    file = read_export(model) if model and is_export(model) else None
    if file and file.has_damaged_labels and "labels" not in values:
        raise InputError(f"{model}: the class names in its metadata cannot be read; give `labels`")
    if file:
        model, values = None, file.options | values
    if model is not None or "anchors" in values:
        return CandidateModels([load_model(model, values)], True, values, file)
    presets = [spec for spec in presets_with(values, identifiable_names()) if not file or file.allows(spec)]
    return CandidateModels(presets, False, values, file)


def is_export(model: str | os.PathLike[str]) -> bool:
    """Return True for an export's file or folder. A preset's name is never taken for a folder's."""
    return has_export_suffix(model) or (model not in preset_names() and os.path.isdir(model))


def presets_with(options: Mapping[str, Any], names: Iterable[str] | None = None) -> list[ModelSpec]:
    """Return the presets that can take these checked options, with the options applied."""
    specs = []
    for name in preset_names() if names is None else names:
        with suppress(InputError):
            specs.append(with_options(preset(name), options))
    return specs
