from .apply import apply_fleet as apply_fleet
from .export import export_fleet as export_fleet
from .report import Change as Change, Report as Report, compare_fleet as compare_fleet
from .schemas import Kind as Kind, render_schema as render_schema
