from .budgets import Standing as Standing, in_dollars as in_dollars
from .container import ensure_relay as ensure_relay, relay_name as relay_name
from .keyring import route_of as route_of
from .keys import AccountAddress as AccountAddress, list_keys as list_keys
from .price_list import (
    MAX_PRICE as MAX_PRICE,
    ModelPrice as ModelPrice,
    Price as Price,
    list_prices as list_prices,
    remove_price as remove_price,
    set_price as set_price,
)
from .redaction import RedactorCache as RedactorCache, store_redactor as store_redactor
from .standings import entries_since as entries_since, standings_of as standings_of
from .usage import Grouping as Grouping, Row as Row, grouped as grouped, usage_by_day as usage_by_day
