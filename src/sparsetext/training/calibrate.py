"""The temperature at which a model's logits suit a native distribution."""

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import nn

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.settings import takes
from sparsetext.common.terminal import logger, progress
from sparsetext.common.training_results import ModelSummary
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.examples import Example
from sparsetext.data.prepared import Prepared
from sparsetext.models.enable import set_native
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.models.reading import read_batch
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.entmax import Entmax
from sparsetext.ops.loss import native_loss
from sparsetext.ops.sweep import Head
from sparsetext.training.publish import publish
from sparsetext.training.run_folder import output_folder
from sparsetext.training.settings import CalibrateSettings

_TOKENS = 4096
_SPREAD_OVER = 32 * _TOKENS  # enough to get past a book's front matter, and still quick on a huge file
_OCTAVES = np.linspace(-1, 1, 9)
_PASSES = 3


@takes(CalibrateSettings)
def calibrate(model: ModelLike, data: DataLike, settings: CalibrateSettings) -> ModelSummary:
    """Fit the temperature, with no training, and write the model to `out`. Returns what its model card says.

    A sparse model keeps its distribution unless `alpha` is given. Any other gets entmax at 1.2.
    """
    ranks.join()
    with output_folder(settings.out) as folder:
        corpus = Corpus(data, settings.reading(held_out=False))
        source = LanguageModel(model, settings.device)
        if settings.alpha is None and source.native and source.native.is_sparse:
            native = source.native
        else:
            native = Entmax(settings.alpha or Entmax.default)
        examples = source.prepare(corpus, settings.block_size, _SPREAD_OVER)
        set_native(source.model, calibrated(source.model, examples, native))
        return publish(source.model, source, examples, folder, {"steps": 0})


def calibrated(model: nn.Module, examples: Prepared, native: Distribution) -> Distribution:
    """The loss has one minimum in the temperature, so one pass over a grid and a spline through it find that."""
    sample = examples.spread(_TOKENS)
    centre = np.log2(native.usual_temperature)
    for _ in range(_PASSES):
        grid = centre + _OCTAVES
        losses = mean_losses(model, sample, [native.at(float(each)) for each in 2**grid], "Calibrating")
        if not np.isfinite(losses).all():
            raise InputError("The model's loss on this text is not finite. Check its weights.")
        lowest = len(grid) - 1 - int(losses[::-1].argmin())  # among losses of zero, the widest support
        if 0 < lowest < len(grid) - 1:
            fine = np.linspace(grid[lowest - 1], grid[lowest + 1], 401)
            best = fine[CubicSpline(grid, losses)(fine).argmin()]
            break
        centre += 1.75 * _OCTAVES[lowest]
    else:
        best = grid[lowest]
        logger.warning("The loss still falls at temperature %.3g. Check that this text suits the model.", 2**best)
    temperature = float(ranks.gather(f"{2**best:.3g}")[0])
    logger.info("Calibrated: temperature %g at %s %g.", temperature, native.parameter, native.value)
    return native.at(temperature)


def mean_losses(model: nn.Module, sample: list[Example], natives: list[Distribution], label: str) -> np.ndarray:
    """For each distribution, over the scored tokens."""
    totals = np.zeros(len(natives))
    with progress(label, len(sample)) as advance:
        for example in sample:
            for positions, logits in read_batch(model, [example])[0]:
                target = torch.tensor(example.tokens, device=logits.device)[positions]
                totals += [float(native_loss(Head(logits), target, each)[0]) for each in natives]
            advance()
    return totals / sum(example.scored_count() for example in sample)
