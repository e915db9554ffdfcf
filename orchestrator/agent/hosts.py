"""The hosts at which the agent reaches its built-in providers, when no address is set."""

from orchestrator.agent.config import AgentConfig

_HOSTS = {
    "alibaba": "dashscope-intl.aliyuncs.com",
    "alibaba-coding-plan": "coding-intl.dashscope.aliyuncs.com",
    "anthropic": "api.anthropic.com",
    "arcee": "api.arcee.ai",
    "copilot": "api.githubcopilot.com api.github.com",
    "deepinfra": "api.deepinfra.com",
    "deepseek": "api.deepseek.com",
    "fireworks": "api.fireworks.ai",
    "gemini": "generativelanguage.googleapis.com",
    "gmi": "api.gmi-serving.com",
    "huggingface": "router.huggingface.co",
    "kilocode": "api.kilo.ai",
    "kimi-coding": "api.moonshot.ai api.kimi.com",
    "kimi-coding-cn": "api.moonshot.cn",
    "minimax": "api.minimax.io",
    "minimax-cn": "api.minimaxi.com",
    "nous": "inference-api.nousresearch.com",
    "novita": "api.novita.ai",
    "nvidia": "integrate.api.nvidia.com",
    "ollama-cloud": "ollama.com",
    "openai-api": "api.openai.com",
    "openai-codex": "chatgpt.com",
    "opencode-go": "opencode.ai",
    "opencode-zen": "opencode.ai",
    "openrouter": "openrouter.ai",
    "stepfun": "api.stepfun.ai",
    "tencent-tokenhub": "tokenhub.tencentmaas.com",
    "upstage": "api.upstage.ai",
    "vertex": "aiplatform.googleapis.com oauth2.googleapis.com",
    "xai": "api.x.ai",
    "xai-oauth": "api.x.ai",
    "xiaomi": "api.xiaomimimo.com",
    "zai": "api.z.ai open.bigmodel.cn",
}


def usual_hosts(provider: str, agent_config: AgentConfig) -> tuple[str, ...]:
    """Return the hosts of a provider, which is given by the agent's name for it."""
    if provider == "bedrock":
        region = agent_config.setting("bedrock", "region") or agent_config.env.get("AWS_REGION", "")
        is_a_region = region.replace("-", "").isalnum()
        return (f"bedrock-runtime.{region if is_a_region else 'us-east-1'}.amazonaws.com",)
    return tuple(_HOSTS.get(provider, "").split())
