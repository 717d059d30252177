# sparsetext study examples/chat-decoders.yaml --out runs/chat-decoders
data: ../../shared/data/chat/sgd_valid.messages.jsonl
prompts: 48
order: file  # the first ones, as in docs/results.md
seeds: 2
max-new-tokens: 40
baseline: min-p:0.1
systems:
  floormax:
    model: &chat HuggingFaceTB/SmolLM2-135M-Instruct
    decoder: [floormax:0.003, floormax:0.03, floormax:0.1]
  entmax:
    model: *chat
    decoder: [entmax:1.2@2.4, entmax:1.2@1.5, entmax:1.2@1]
  min-p:
    model: *chat
    decoder: [min-p:0.02, min-p:0.1, min-p:0.3]
  top-p:
    model: *chat
    decoder: [top-p:0.95, top-p:0.8, top-p:0.5]
  eta:
    model: *chat
    decoder: [eta:0.0003, eta:0.01, eta:0.2]
