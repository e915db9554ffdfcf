from .context import ContextFile as ContextFile
from .ingest import Proposal as Proposal
from .lint import LintReport as LintReport
from .manage import (
    AttachRequest as AttachRequest,
    IngestRequest as IngestRequest,
    ShareRequest as ShareRequest,
    attach_vault as attach_vault,
    detach_vault as detach_vault,
    ingest_source as ingest_source,
    lint_vault as lint_vault,
    share_skill as share_skill,
    show_context as show_context,
)
from .memory import MEMORY_ADVICE as MEMORY_ADVICE
from .skills import SkillCopy as SkillCopy
from .skills_and_jobs import list_jobs as list_jobs, list_skills as list_skills
