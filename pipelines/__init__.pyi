from .bandit import Bandit as Bandit
from .launch.older_runs import class_of_older_run as class_of_older_run
from .launch.presets import load_preset as load_preset
from .neubay import NEUBAY as NEUBAY
from .swdg import SWDG as SWDG
