# The public API. `lazy_loader.attach_stub` reads this file at run time, and imports each name on first use.

from .api.building import audit as audit
from .api.building import decompose_cohort as decompose_cohort
from .api.building import fit_recipe as fit_recipe
from .api.building import load_cohort as load_cohort
from .api.building import load_recipe as load_recipe
from .api.building import make as make
from .api.building import split as split
from .api.exporting import export_dataset as export_dataset
from .api.reporting import report as report
from .api.sharing import pack as pack
from .api.sharing import pseudonyms as pseudonyms
from .api.sharing import verify as verify
from .api.sharing import withdraw as withdraw
from .artifacts.format.opening import open as open
from .cohort.simulated import example_cohort as example_cohort
from .cohort.types import Cohort as Cohort
from .core.version import __version__ as __version__
from .decomposition.api import decompose as decompose
from .decomposition.api import hilbert_spectrum as hilbert_spectrum
from .decomposition.api import instantaneous as instantaneous
from .errors import InputError as InputError
from .quality.mode_plots import plot_hilbert_spectrum as plot_hilbert_spectrum
from .recipes.api import augment as augment
from .recipes.contract import check_recipe as check_recipe
from .recipes.sampler import RecipeSampler as RecipeSampler
from .recipes.torch_dataset import FreshSamples as FreshSamples
