import gc
import os

gc.set_threshold(50_000, 20, 100)  # importing the libraries alone would start thousands of collections

# The libraries that the tests drive would report their use, or fetch tables, from the moment they are imported.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0", LITELLM_MODE="PRODUCTION")
os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
for _table in "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES":
    os.environ[f"LITELLM_LOCAL_{_table}"] = "True"
