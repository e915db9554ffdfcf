from .debug_report import make_debug_report as make_debug_report
from .examine import run_doctor as run_doctor
from .image_check import check_image as check_image
