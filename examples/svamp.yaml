# sparsetext study examples/svamp.yaml --out runs/svamp
data: ../../shared/data/tasks/svamp.jsonl
prompts: 128
order: file  # the first ones, as in docs/results.md
template: "Q: {prompt}\nA: We compute"
examples:
  - prompt: A shelf has 9 jars. Mira takes 5. How many are left?
    reference: 9 - 5 = 4.
  - prompt: A box holds 4 pens. How many pens are in 2 boxes?
    reference: 4 * 2 = 8.
answer: answer
check: number
stop: "\n"
max-new-tokens: 32
baseline: greedy
systems:
  greedy:
    <<: &model  # every system below has these keys too
      model: HuggingFaceTB/SmolLM2-360M-Instruct
      # engine: vllm
    decoder: greedy
  floormax: {<<: *model, decoder: "floormax:0.01", temperature: &temperatures [0.7, 1.5, 3]}
  entmax: {<<: *model, decoder: "entmax:1.2", temperature: *temperatures}
  min-p: {<<: *model, decoder: "min-p:0.1", temperature: *temperatures}
  top-p: {<<: *model, decoder: "top-p:0.9", temperature: *temperatures}
  top-n-sigma: {<<: *model, decoder: "top-n-sigma:1", temperature: *temperatures}
  p-less: {<<: *model, decoder: p-less, temperature: *temperatures}
  widest-gap: {<<: *model, decoder: "samplers.py:widest_gap", temperature: *temperatures}
