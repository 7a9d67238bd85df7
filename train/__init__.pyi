# The public API. `lazy_loader.attach_stub` reads this file at run time, and imports each name on first use.

from .api import compare as compare
from .api import fit as fit
from .api import load as load
from .api import study as study
from .models.external import Estimator as Estimator
from .models.neural.lstm.network import BiLSTM as BiLSTM
from .runs import Run as Run
from .studies.comparison import Comparison as Comparison
from .timeline import Timeline as Timeline
from .version import __version__ as __version__
