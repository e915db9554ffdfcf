from .process import ChannelReader as ChannelReader, capture as capture
from .protocol import Engine as Engine, EngineUnavailable as EngineUnavailable, Process as Process
from .spec import (
    GATEWAY as GATEWAY,
    PROFILE_LABEL as PROFILE_LABEL,
    ROLE_LABEL as ROLE_LABEL,
    SUBAGENT as SUBAGENT,
    Container as Container,
)
