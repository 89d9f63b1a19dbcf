import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from common import report

arguments = TrainingArguments(
    "out",
    use_cpu=True,
    max_steps=4,
    learning_rate=0.01,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=2,
    save_steps=2,
    report_to="none",
    disable_tqdm=True,
)
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (32, 8))]
Trainer(model, arguments, train_dataset=data, eval_dataset=data[:5]).train()
report(model.parameters())
