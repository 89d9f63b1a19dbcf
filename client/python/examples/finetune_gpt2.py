"""Fine-tunes distilgpt2 on Python's own reference manual, with Hugging Face's stock Trainer.

It needs transformers and accelerate, and downloads the model from huggingface.co.
"""

import argparse
from pydoc_data.topics import topics

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--length", type=int, default=64, help="tokens in a sample")
    parser.add_argument("--output", default="finetuned")
    options = parser.parse_args()

    arguments = transformers.TrainingArguments(
        options.output,
        use_cpu=not torch.cuda.is_available(),
        max_steps=options.steps,
        per_device_train_batch_size=2,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer("\n".join(topics.values()), verbose=False)["input_ids"])
    rows = tokens.unfold(0, options.length, options.length)
    samples = [{"input_ids": row, "labels": row} for row in rows]

    trainer = transformers.Trainer(model, arguments, train_dataset=samples)
    trainer.train()
    trainer.save_model()
    if trainer.is_world_process_zero():
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        print(f"losses on {arguments.world_size} ranks:", *(f"{loss:.6f}" for loss in losses))


if __name__ == "__main__":
    main()
