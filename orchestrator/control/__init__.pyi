from .budgets import set_budgets as set_budgets
from .keys import (
    add_key as add_key,
    move_keys as move_keys,
    remove_keys as remove_keys,
    revoke_key as revoke_key,
)
from .overview import Meter as Meter, OverviewRow as OverviewRow, overview_rows as overview_rows
from .up_down import Outcome as Outcome, start_profiles as start_profiles, stop_profiles as stop_profiles
