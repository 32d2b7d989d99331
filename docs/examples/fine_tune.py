"""Fine-tunes a small language model on a text file, with Hugging Face's Trainer on CPUs.

Nothing here names Stretto:

pip install transformers accelerate
stretto-run --gloo torchrun --nproc-per-node 2 docs/examples/fine_tune.py LICENSE
"""

import argparse
from pathlib import Path

import torch
import transformers

LENGTH = 32  # tokens in a sample

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--output", default="fine-tuned", help="where the model is saved")
options = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
tokens = tokenizer(" ".join(options.text.read_text().split()), verbose=False).input_ids
windows = [tokens[end - LENGTH : end] for end in range(LENGTH, len(tokens), LENGTH)]
samples = [{"input_ids": window, "labels": window} for window in windows]

trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_pretrained(options.model),
    transformers.TrainingArguments(
        options.output,
        use_cpu=True,
        max_steps=options.steps,
        per_device_train_batch_size=2,
        save_strategy="no",
    ),
    train_dataset=samples[8:],
    eval_dataset=samples[:8],
)
before = trainer.evaluate()["eval_loss"]
trainer.train()
after = trainer.evaluate()["eval_loss"]
trainer.save_model()
if trainer.is_world_process_zero():
    backend = torch.distributed.group.WORLD._get_backend(torch.device("cpu")).name()
    print(f"on {backend}, the loss on held-out text went from {before:.6f} to {after:.6f}")
torch.distributed.destroy_process_group()
