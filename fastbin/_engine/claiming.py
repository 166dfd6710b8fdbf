"""Decides whether a folder may be a job's, and makes it so."""

from dataclasses import replace

from fastbin._engine.job import Job
from fastbin._engine.survey import Survey
from fastbin._errors import RefusedError
from fastbin._output import folder
from fastbin._output.durable import is_stream
from fastbin._output.manifest import DamagedManifestError, Manifest, read_manifest, write_manifest


def earlier_job(job: Job, manifest: Manifest, protect: bool) -> tuple[Manifest | None, bool]:
    """The folder's manifest, and whether it is this job's. With `protect`, another job's is a refusal."""
    try:
        earlier = read_manifest(job.folder)
    except DamagedManifestError:
        if protect:
            raise
        return None, False
    differences = earlier.differences(manifest) if earlier else []
    if differences and protect:
        raise RefusedError(
            f"{job.output} holds the tensors of a different job: {'; '.join(differences)}. "
            "Choose another folder, or add --overwrite to replace them"
        )
    return earlier, earlier is not None and not differences


def claim(job: Job, manifest: Manifest, overwrite: bool, cut: int) -> int:
    """Call it while the folder is held exclusively. Returns how many tensors of another job it removed."""
    others, removed = folder.sweep(job.folder), []
    earlier, same_job = earlier_job(job, manifest, protect=False)
    if same_job and others and set(others) != {cut}:
        raise RefusedError(
            f"another run is writing to {job.output} with a different --limit, and the two would give one batch "
            "different images; wait for it, or use a limit that is a multiple of the batch size"
        )
    if earlier and same_job:
        manifest = replace(manifest, limit=earlier.limit and manifest.limit and max(earlier.limit, manifest.limit))
    elif others:
        raise RefusedError(f"a different job is writing to {job.output}; wait for it, or choose another folder")
    else:
        survey = Survey.of(job.folder)
        # Asked again, because another job may have come since the assessment.
        earlier_job(job, manifest, protect=bool(survey.on_disk) and not overwrite)
        removed = list(survey.own) if overwrite else []
        remove_tensors(job, removed)
        survey.history.erase()
        for sidecar in job.sidecars if earlier else ():
            if not is_stream(sidecar.path):  # It describes the other job, and an interrupt would leave it so.
                sidecar.path.resolve().unlink(missing_ok=True)
    if manifest != earlier:
        # A sync can wait seconds for other files' data, so it is kept for replacing a manifest.
        write_manifest(job.folder, manifest, sync=earlier is not None)
    if job.label_folder:
        folder.make_folder(job.label_folder)
    return len(removed)


def remove_tensors(job: Job, names: list[str]) -> None:
    for name in names:
        # The label first: only the tensor's record shows that both are fastbin's.
        for place in filter(None, (job.label_folder, job.folder)):
            (place / name).unlink(missing_ok=True)
