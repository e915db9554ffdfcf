from .context import ContextFile as ContextFile
from .ingest import Proposal as Proposal, repeat_command as repeat_command
from .lint import LintReport as LintReport
from .manage import (
    AttachRequest as AttachRequest,
    ShareRequest as ShareRequest,
    attach_vault as attach_vault,
    detach_vault as detach_vault,
    finish_ingest as finish_ingest,
    lint_vault as lint_vault,
    share_skill as share_skill,
    show_context as show_context,
    start_ingest as start_ingest,
)
from .memory import MEMORY_ADVICE as MEMORY_ADVICE
from .skills import SkillCopy as SkillCopy
from .skills_and_jobs import list_jobs as list_jobs, list_skills as list_skills
