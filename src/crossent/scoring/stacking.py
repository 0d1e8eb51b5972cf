"""Score a table that has a row for each id and model, on the ids that every model has."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from crossent.errors import TableError, parameter
from crossent.scoring.batch import ScoredBatch, Selection, score_batch
from crossent.scoring.job import Job, Stacking
from crossent.scoring.reader import Forecast
from crossent.tables import Batch, listing
from crossent.tables.joins import ids_of

Positions = NDArray[np.intp]


def score_stacked(
    job: Job, stacking: Stacking, batch: Batch
) -> tuple[ScoredBatch | None, Selection]:
    """As `score_batch`, for a batch with all the rows of its ids. What is counted is the ids."""
    scored, selection = score_batch(job, batch)
    ids = ids_of(batch, job.ids).labels().codes
    wanted = job.where.mask(batch)
    has_outcome = job.model.outcomes(job.where.select(batch)).has_outcome if wanted.any() else None
    resolved = ids[wanted] if has_outcome is None else ids[wanted][has_outcome]
    read, kept, known = (np.count_nonzero(np.bincount(x)) for x in (ids, ids[wanted], resolved))
    places = np.empty((len(stacking.names), 0), np.intp)
    if scored is not None:
        places = _places(job, stacking, scored.batch, ids[selection.positions])
    common = places[:, (places >= 0).all(axis=0)]
    selection = Selection(
        common[0],
        excluded=int(read - kept),
        unscored=int(kept - known),
        missing=int(known - common.shape[1]),
        lacking=known - np.count_nonzero(places >= 0, axis=1),
    )
    if scored is None or not common.size:
        return None, selection
    _check_shared(scored, common)
    columns = {name: column.take(common[0]) for name, column in scored.batch.columns.items()}
    shared = Batch(scored.batch.rows[common[0]], columns)
    first, *others = (_take(scored, shared, rows) for rows in common)
    return replace(first, others=tuple(others)), selection


def _places(job: Job, stacking: Stacking, batch: Batch, ids: Positions) -> Positions:
    """The position of each model's row for each id, or −1, of shape (models, ids)."""
    column, known = batch[stacking.column], {name: i for i, name in enumerate(stacking.names)}
    labels = column.labels()
    models = np.array([known.get(name, -1) for name in labels.names])[labels.codes]
    if models.min() < 0:
        raise TableError(f"{column.where(models.argmin())} names no model in {column.name!r}")
    ids = np.unique(ids, return_inverse=True)[1]
    places, rows = np.full((len(known), ids.max() + 1), -1), np.arange(len(batch))
    places[models[::-1], ids[::-1]] = rows[::-1]
    if len(repeats := np.flatnonzero(places[models, ids] != rows)):
        row = int(repeats[0])
        raise TableError(
            f"{column.where(row)} is a second forecast by {column.text_at(row)!r} for "
            f"{ids_of(batch, job.ids).text_at(row)!r} in {listing(job.ids)}. Name the columns "
            "that tell its forecasts apart, with " + parameter("id")
        )
    return places


def _check_shared(scored: ScoredBatch, common: Positions) -> None:
    """Raise unless the rows of each id have the same outcome, weight and cluster."""
    batch, job = scored.batch, scored.job
    values = {"outcomes": scored.truth, "weights": scored.weights}
    if "cluster" in job.extras:
        values["clusters"] = batch[job.extras["cluster"]].labels().codes
    for kind, each in values.items():
        if each is not None and (differs := each[common] != each[common[0]]).any():
            model, place = np.argwhere(differs)[0][:2]
            ids, row = ids_of(batch, job.ids), int(common[model, place])
            raise TableError(
                f"{ids.where(row)} and row {ids.rows[common[0, place]]} have different {kind} for "
                f"the same id, {ids.text_at(row)!r}"
            )


def _take(scored: ScoredBatch, batch: Batch, rows: Positions) -> ScoredBatch:
    return replace(
        scored,
        batch=batch,
        truth=scored.truth[rows],
        forecast=Forecast(scored.forecast.values[rows], scored.forecast.logits),
        metrics={name: values[rows] for name, values in scored.metrics.items()},
        weights=None if scored.weights is None else scored.weights[rows],
        rescaled=np.intersect1d(scored.batch.rows[rows], scored.rescaled),
        by_label={name: values[rows] for name, values in scored.by_label.items()},
    )
