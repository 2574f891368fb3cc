"""Runs the sandbox's launcher without loading LiteLLM, which takes 40% of a server's start.

The servers import it and, with their language model switched off, never call it. This file's name
has `agent_mail` in it, because the adapter knows a server by its command line.
"""

import os
import runpy
import sys
from types import ModuleType

if __name__ == "__main__":
    for name in ("litellm", "litellm.types.caching"):
        sys.modules[name] = ModuleType(name)
    sys.modules["litellm.types.caching"].LiteLLMCacheType = None
    runpy.run_path(os.environ["SANDBOX_LAUNCHER"], run_name="__main__")
