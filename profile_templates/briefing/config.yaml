# Hermes Agent's settings for this profile. Edit them freely, then restart the profile.
# To choose a model: hermes profile set NAME --model MODEL. Keys belong in .env, beside this file.

approvals:
  # The model judges each command that looks dangerous, and you are asked when it is unsure.
  mode: smart
  # Nobody is there to ask during a scheduled job.
  cron_mode: deny

auxiliary:
  title_generation:
    # A title costs one more model call for each conversation.
    enabled: false

# The briefing reads every server listed here, such as a calendar or a task list.
# mcp_servers:
#   calendar:
#     url: http://calendar:8000/mcp
