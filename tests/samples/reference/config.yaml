# The shape of configuration that people copy from guides.
agent: {max_turns: 90}
approvals: {mode: smart}
memory:
  provider: mem0
  nudge_interval: 10
terminal:
  timeout: 60
  backend: docker # there is no engine inside a container
