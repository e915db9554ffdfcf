from .create import Clone as Clone, create_for_role as create_for_role, template_names as template_names
from .spec import ProfileSpec as ProfileSpec
