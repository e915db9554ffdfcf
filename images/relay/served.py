"""The requests that the relay serves. An agent's container has this file too, to send it just those."""

KEY_HEADER = "Hermesctl-Key"
CHAT, RESPONSES, MESSAGES = "chat/completions", "responses", "messages"
BILLED = (CHAT, RESPONSES, MESSAGES)
# Regular expressions. No part of a model's name starts with a dot, so none leads to another path.
API_POSTS = "|".join((*BILLED, "messages/count_tokens"))
API_GETS = r"models(?:/\w[\w.:@+-]*)*|props"
SERVER_POSTS, SERVER_GETS = "api/show", "api/tags|api/v1/models|version"
"""How the agent asks Ollama, LM Studio and vLLM about a model. These are beside /v1, not below it."""
