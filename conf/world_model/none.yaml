# No world model, until you name a server: world_model.urls=[http://host:8000/v1]
# or a Hugging Face folder to run in process: world_model.path=FOLDER
# Each key is explained in docs/model-servers.md. A sampling setting left null is the server's to choose.
urls: []
path: null
name: null
api_key_env: null

temperature: null
top_p: null
top_k: null
max_tokens: null
thinking: null
extra_body: {}

timeout_s: 600
retries: 5
backoff_s: 0.25
concurrency: 256
token_budget: null
context_length: null
launch: null
