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
batch-size: 64
dtype: bfloat16  # drop this where the hardware has no bfloat16
baseline: greedy
systems:
  greedy: {model: &model HuggingFaceTB/SmolLM2-360M-Instruct, decoder: greedy}
  floormax: {model: *model, decoder: "floormax:0.01", temperature: &temperatures [0.7, 1.5, 3]}
  entmax: {model: *model, decoder: "entmax:1.2", temperature: *temperatures}
  min-p: {model: *model, decoder: "min-p:0.1", temperature: *temperatures}
  top-p: {model: *model, decoder: "top-p:0.9", temperature: *temperatures}
  top-n-sigma: {model: *model, decoder: "top-n-sigma:1", temperature: *temperatures}
  p-less: {model: *model, decoder: p-less, temperature: *temperatures}
