"""The fate of each entry of an agent's home, and each section of its config, on every road out of a profile.

A road reads this table and keeps no list of its own, so nothing is lost because a list forgot it.
What the table lacks may be a newer agent's store of credentials: it is left behind, and named.
"""

import re
from typing import Literal, NamedTuple, get_args

from orchestrator.agent import layout
from orchestrator.agent.memory_identity import SETTINGS_FILES
from orchestrator.agent.platforms import PLATFORMS

RoadName = Literal["clone", "clone-all", "adopt", "export", "import", "snapshot", "fleet export", "subagent"]
ROADS: tuple[RoadName, ...] = get_args(RoadName)


class Kind(NamedTuple):
    """A row of the table."""

    title: str
    fates: str
    """A word for each of `ROADS`.

    keep: it is carried. name: it is left, and the user is told. drop: it is left, and nobody would miss it.
    own: the road has a step of its own for it, which names what it takes out.
    +OPTION: it is carried with that option, and else named, unless the option's name is the row's title.
    """
    names: str = ""
    """Patterns for `layout.matches`, with spaces between. The first row that matches counts."""


class Table:
    """Rows, of which the last is for all that no other matches."""

    def __init__(self, *kinds: Kind) -> None:
        self.kinds, self.unknown = kinds, kinds[-1]
        known = [tuple(kind.names.split()) for kind in kinds[:-1]]
        self._rows = re.compile("|".join([*(f"({layout.expression(row)})" for row in known), "([^/]*)"]))
        self.parents = {
            name[: slash.start()] for row in known for name in row for slash in re.finditer("/", name)
        }
        """The folders and sections whose parts have fates of their own."""

    def find(self, path: str) -> tuple[Kind, str]:
        """Return a path's row, and the start of the path that the row knows it by."""
        found = self._rows.match(path)
        assert found and found.lastindex  # noqa: PT018
        return self.kinds[found.lastindex - 1], found[0].rstrip("/")


# fmt: off
# Columns: clone, clone-all, adopt, export, import, snapshot, fleet export, subagent.
LOGINS = Kind("logins, which only one holder can refresh",
                               "name    name  name  name     name  keep  drop  drop",
              " ".join(layout.LOGINS))
PAIRING = Kind("pairing data", "name    name  keep  name     keep  keep  drop  drop",
               "pairing platforms whatsapp whatsapp_cloud matrix weixin slack_tokens.json feishu_comment_* "
               "webhook_subscriptions.json channel_aliases.json")
CHATS = Kind("a bot's chats",  "drop    drop  keep  drop     keep  keep  drop  drop",
             "channel_directory.json gateway_voice_mode.json feishu_seen_* slack-manifest.json")
ENTRIES = Table(
    # True only of the process that wrote it. SQLite rebuilds a -shm file from its -wal.
    Kind("runtime state",      "drop    drop  drop  drop     drop  drop  drop  drop",
         f"{' '.join(layout.GATEWAY_STATE)} gateway-starts.log .clean_shutdown processes.json cron.pid "
         "runtime locks spawn-ledger.json auth.lock .*.lock *.db.*.lock *.db-shm *.sock memories/*.lock "
         "cron/.*.lock cron/ticker_* kanban/.dispatcher.lock state/*.sock state/gateway.heartbeat "
         "state/gateway.lifecycle.json"),
    Kind("settings",           "own     own   keep  own      keep  keep  own   own",
         f"{layout.ENV} {layout.CONFIG} {layout.AUTH}"),
    Kind("soul",               "own     own   keep  keep     keep  keep  own   own", layout.SOUL),
    Kind("external memory's settings",
                               "own     own   keep  name     keep  keep  drop  drop",
         " ".join(SETTINGS_FILES)),
    LOGINS, PAIRING, CHATS,
    Kind("browser cookies and cached secrets",
                               "name    name  name  name     name  keep  drop  drop",
         "browser-profile browser-profiles browser_profiles browser_auth chrome-debug cache/op_cache* "
         "cache/bws_cache*"),
    Kind("the native installation's own",
                               "drop    name  name  drop     name  keep  drop  drop",
         "hermes-agent .worktrees node node_modules venv .venv installs tools models runtimes mcp-installs "
         "gateway-service profiles active_profile backups state-snapshots _external"),
    Kind("programs and spare copies",
                               "drop    drop  name  drop     name  keep  drop  drop",
         "bin lsp sandboxes *.bak *.bak.*"),
    Kind("logs and media",     "drop    drop  keep  drop     keep  keep  drop  drop",
         "logs *.log .hermes_history state gateway moa-traces spawn-trees disk-cleanup images pastes "
         "screenshots browser_screenshots browser_recordings audio_cache image_cache video_cache "
         "document_cache cache/images cache/audio cache/videos cache/documents cache/screenshots "
         "cache/citations"),
    Kind("caches",             "drop    drop  drop  drop     drop  keep  drop  drop",
         f"{' '.join(layout.CACHE)} *_cache *_cache.json *_cache.yaml *_snapshots.json tmp temp_* "
         f"{layout.INSTALL_METHOD} .managed .container-mode .update_* .restart_* .gateway-* .*_notice "
         ".*_shown .skip_upstream_prompt desktop-build-stamp.json .DS_Store home/.cache "
         "hook_outputs plugins/model-providers/hermesctl* hooks/hermesctl"),
    Kind("memory",             "+memory keep  keep  +memory  keep  keep  drop  +memory", "memories"),
    Kind("memory",             "+memory keep  keep  +memory  keep  keep  drop  drop",
         f"{' '.join(layout.MEMORY)} byterover"),
    Kind("skills",             "+skills keep  keep  keep     keep  keep  name  +skills", "skills"),
    Kind("skins and bundles",  "keep    keep  keep  keep     keep  keep  name  drop",
         "skins dashboard-themes pets skill-bundles .no-bundled-skills"),
    Kind("plugins",            "keep    keep  keep  +secrets keep  keep  name  name", "plugins"),
    Kind("hooks and scripts",  "keep    keep  keep  +secrets keep  keep  name  drop",
         "hooks agent-hooks scripts shell-hooks-allowlist.json* optional-skills optional-mcps"),
    Kind("cron jobs",          "name    keep  keep  +history keep  keep  own   drop", layout.JOBS),
    Kind("history",            "drop    keep  keep  +history keep  keep  drop  drop",
         "state.db state.db-wal state.db-journal sessions"),
    Kind("records",            "drop    keep  keep  drop     keep  keep  drop  drop",
         "*.db *.db-wal *.db-journal cron checkpoints teams_pipeline_store.json"),
    Kind("work",               "drop    keep  keep  name     keep  keep  drop  drop",
         "workspace plans kanban pending session-exports"),
    Kind("the git name that a first start writes",
                               "drop    drop  keep  drop     keep  keep  drop  drop", "home/.gitconfig"),
    # The agent's commands keep their logins here, as a person's do.
    Kind("its tools' own files",
                               "drop    name  keep  name     keep  keep  drop  drop",
         f"{layout.SHELL_HOME} hindsight"),
    Kind("unknown to hermesctl",
                               "name    name  name  name     name  keep  name  drop"),
)
WEB_TOOLS = Kind("web tools",  "keep    keep  keep  own      keep  keep  name  keep",
                 "web x_search image_gen video_gen tts")
SECTIONS = Table(
    Kind("model",              "keep    keep  keep  own      keep  keep  keep  keep",
         "model/default model/provider model/base_url model/api_key model/api_mode model/key_env "
         "model/context_length timezone"),
    Kind("how it is called",   "keep    keep  keep  own      keep  keep  name  keep",
         "model providers custom_providers fallback_model fallback_providers provider_routing openrouter "
         "bedrock vertex credential_pool_strategies auxiliary compression prompt_caching tool_output "
         "tool_loop_guardrails *_max_chars security/website_blocklist agent/reasoning_* agent/service_tier "
         "agent/tool_use_enforcement agent/intent_ack_continuation agent/*_guidance agent/environment_* "
         "agent/coding_* agent/*verify_* agent/local_stream_stale_timeout agent/image_input_mode"),
    WEB_TOOLS,
    Kind("guards and prompts", "keep    keep  keep  own      keep  keep  name  name",
         "hooks plugins/enabled prefill_messages_file agent/prefill_messages_file agent/system_prompt "
         "browser/cdp_url browser/cloud_provider"),
    Kind("servers and memory", "keep    keep  keep  own      keep  keep  keep  drop",
         "mcp_servers memory/provider memory/nudge_interval"),
    Kind("bots",               "own     own   own   own      own   keep  name  drop",
         f"platforms gateway {' '.join(platform.name for platform in PLATFORMS)}"),
    # A task sets its own tools and limits, and has no chat, screen or memory.
    Kind("the profile's own",  "keep    keep  keep  own      keep  keep  name  drop",
         "*toolsets tools mcp mcp_discovery_timeout terminal browser code_execution computer_use lsp "
         "checkpoints approvals command_allowlist security secrets privacy network hooks_auto_accept plugins "
         "memory honcho context skills curator delegation goals moa kanban cron smart_model_routing "
         "model_catalog display dashboard desktop streaming stt* voice human_delay personalities "
         "quick_commands platform_hints paste_collapse_* logging updates sessions max_*_sessions "
         "*_sessions_per_user session_reset reset_triggers always_log_local filter_silence_narration "
         "multiplex_profiles profile_routes require_mention unauthorized_dm_behavior agent/max_turns "
         "agent/gateway_* agent/restart_* agent/api_max_retries agent/clarify_timeout "
         "agent/disabled_toolsets agent/personalities agent/verbose"),
    Kind("the agent's notes",  "keep    keep  keep  own      keep  keep  drop  drop",
         "_config_version onboarding"),
    Kind("unknown to hermesctl",
                               "keep    keep  keep  own      keep  keep  name  name"),
)
# fmt: on
