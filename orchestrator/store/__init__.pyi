from .profile import ExtraMount as ExtraMount, Profile as Profile
from .selection import Selection as Selection, for_each_profile as for_each_profile
from .settings import PRESETS as PRESETS, read_amount as read_amount
from .store import (
    Store as Store,
    active_name as active_name,
    choose_profile as choose_profile,
    keep_chosen as keep_chosen,
)
from .trash import trashed as trashed
