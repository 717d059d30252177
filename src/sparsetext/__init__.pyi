# The public names. `lazy_loader` reads this file too.

from .common.errors import InputError as InputError
from .common.errors import TrainingStopped as TrainingStopped
from .decoding.custom import family as family
from .dialogue.self_play import self_play as self_play
from .generation.generate import generate as generate
from .models.enable import EntmaxLogitsProcessor as EntmaxLogitsProcessor
from .models.enable import disable as disable
from .models.enable import enable as enable
from .models.enable import enable_entmax as enable_entmax
from .models.enable import load as load
from .ops.entmax import entmax as entmax
from .ops.entmax import entmax_loss as entmax_loss
from .ops.entmax import entmax_sample as entmax_sample
from .ops.entmax import linear_entmax_loss as linear_entmax_loss
from .ops.entmax import sparsemax as sparsemax
from .ops.floormax import floormax as floormax
from .ops.floormax import floormax_loss as floormax_loss
from .ops.floormax import floormax_sample as floormax_sample
from .ops.floormax import linear_floormax_loss as linear_floormax_loss
from .rating.judgements import huse as huse
from .studies.compare import compare as compare
from .studies.evaluate import evaluate as evaluate
from .studies.study import study as study
from .studies.tune import tune as tune
from .training.calibrate import calibrate as calibrate
from .training.train import train as train
