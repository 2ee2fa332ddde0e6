"""The `Device` that moves arrays to an OpenCL runtime and calls the launchers."""

from collections.abc import Callable, Sequence

import numpy as np

from detectpp.core.array_types import Tensor
from detectpp.core.arrays import on_device
from detectpp.devices import plans, selection
from detectpp.devices.decode_plan import DecodePlan
from detectpp.devices.opencl import candidates, masks, merge, nms, pool, priors, region, roipool, splitting
from detectpp.devices.opencl.runtime import Buffer, Memory, Recordings, Runtime

_LAUNCHERS: dict[type, Callable[..., None]] = {
    plans.Region: region.region,
    plans.YoloDecode: region.yolo_decode,
    plans.PriorBox: priors.priorbox,
    plans.PriorGrid: priors.priorgrid,
    plans.Pool: pool.pool,
    plans.PsRoiAverage: roipool.pool,
    plans.PsRoiBilinear: roipool.pool,
    plans.RoiMax: roipool.pool,
    plans.RoiAlign: roipool.pool,
    plans.Masks: masks.masks,
    plans.Blend: merge.blend,
    plans.Merge: merge.merge,
    plans.Join: merge.join,
    DecodePlan: candidates.find,
    selection.DetectionOutput: candidates.detection_output,
    selection.Proposal: candidates.proposal,
    selection.Listing: candidates.listing,
}
_LEAST_CAPACITY = 1024


def _find_and_suppress(
    runtime: Runtime, job: tuple[selection.Source, selection.Suppression, nms.Workspace], *buffers: Buffer | None
) -> None:
    """Enqueue a detection."""
    source, rule, workspace = job
    _LAUNCHERS[type(source)](runtime, source, workspace, *buffers)
    nms.suppress(runtime, rule, workspace)


def _key_of(work: tuple[object, ...], inputs: Sequence[Tensor | None]) -> tuple[object, ...]:
    """Return the key of a recording: the work, and the type of each input, which chooses the kernels."""
    for array in inputs:
        work += (None if array is None else array.dtype,)
    return work


class OpenCL:
    """A `Device` that runs plans as OpenCL kernels."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.name = runtime.name
        self._recordings: Recordings = {}
        self._workspace: nms.Workspace | None = None
        self._last_found = self._last_kept = 0  # the next call will be much like the last

    def run(self, plan: plans.Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        runtime, key = self.runtime, _key_of((plan, len(outputs)), inputs)
        if not self._recordings.get(key) and self._run_in_halves(plan, inputs, outputs):
            return
        with runtime:
            results = [runtime.output(array) for array in outputs]
            memories = [runtime.input(array) for array in inputs] + results
            runtime.repeat(self._recordings, key, _LAUNCHERS[type(plan)], plan, (*inputs, *outputs), memories)
            for memory, array in zip(results, outputs):  # noqa: B905
                runtime.deliver(memory, array)

    def _run_in_halves(self, plan: plans.Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """Run work on host arrays that is too large for one allocation, and return True if it was such."""
        arrays = (*inputs, *outputs)
        scratch_bytes = 4 * plan.num_bins if isinstance(plan, plans.RoiPool) and plan.vote else 0
        is_too_large = self._is_too_large(arrays) or scratch_bytes > self.runtime.most_bytes
        return is_too_large and not any(map(on_device, arrays)) and splitting.run(self, plan, inputs, outputs)

    def detect(
        self, source: selection.Source, rule: selection.Suppression, inputs: Sequence[Tensor]
    ) -> selection.KeptBoxes:
        runtime = self.runtime
        if source.batch == 1 or not self._is_too_large(inputs):
            with runtime:
                memories = [runtime.input(array) for array in inputs]
                if found := self._detect(source, rule, inputs, memories):
                    return found
        return splitting.detect(self, source, rule, inputs)

    def _is_too_large(self, arrays: Sequence[Tensor]) -> bool:
        return int(max([array.nbytes for array in arrays])) > self.runtime.most_bytes

    def _detect(
        self, source: selection.Source, rule: selection.Suppression, inputs: Sequence[Tensor], memories: list[Memory]
    ) -> selection.KeptBoxes | None:
        """Return the kept boxes, or None if the batch has too many candidates for one allocation."""
        runtime, key = self.runtime, _key_of((source, rule), inputs)
        needed = source.count if isinstance(source, selection.Listing) else min(self._last_found, 2**21 // source.batch)
        while True:  # twice at most: an overflow says how much room is needed
            if (
                source.batch > 1
                and 2 * selection.CANDIDATE.itemsize * source.batch * max(needed, _LEAST_CAPACITY) > runtime.most_bytes
            ):
                return None
            workspace = self._take_workspace(source.batch, needed)
            changing = [*memories, workspace.tallies.memory, workspace.next_tallies.memory]  # these two take turns
            runtime.repeat(workspace.recordings, key, _find_and_suppress, (source, rule, workspace), inputs, changing)
            found, needed = nms.survivors(runtime, workspace, self._last_kept * 5 // 4 + 64)
            if needed <= workspace.capacity:
                break
        self._workspace, self._last_found, self._last_kept = workspace, needed, len(found.candidates)
        if not (type(source) is DecodePlan and source.extras.are_gathered):
            return found
        extras = np.empty((self._last_kept, source.extras.fields), np.float32)
        if extras.size:
            changing = [runtime.output(extras), *memories, workspace.tallies.memory]
            job = source, workspace
            runtime.repeat(workspace.recordings, (key, "extras"), candidates.gather, job, (extras, *inputs), changing)
            runtime.deliver(changing[0], extras)
        return selection.KeptBoxes(found.candidates, found.images, found.dropped, extras)

    def _take_workspace(self, images: int, needed: int) -> nms.Workspace:
        """Return the last call's workspace if it is large enough and not far larger, or else a new one."""
        workspace, self._workspace = self._workspace, None
        if not (
            workspace and workspace.images == images and needed <= workspace.capacity <= 3 * needed + _LEAST_CAPACITY
        ):
            return nms.Workspace(self.runtime, images, max(needed * 3 // 2, _LEAST_CAPACITY))
        workspace.tallies, workspace.next_tallies = workspace.next_tallies, workspace.tallies  # NMS cleared the spare
        return workspace
