agent:
  disabled_toolsets:
  - delegation
  - terminal
