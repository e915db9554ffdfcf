from .compose_check import check_services as check_services, read_services as read_services
from .compose_export import export_compose as export_compose
from .kubernetes import export_manifests as export_manifests
