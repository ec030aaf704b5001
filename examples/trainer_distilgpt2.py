"""Fine-tunes distilgpt2 with the Hugging Face Trainer, on the text of Python's own `argparse`.

--tiny takes a small untrained model of the same kind, which needs no download.
"""

import argparse
import tempfile
from pathlib import Path

import common
import torch
import transformers

import trainback

MODEL = "distilbert/distilgpt2"
WINDOW = 32


def main() -> None:
    parser = common.options(__doc__, epochs=2)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--windows", type=int, default=50, help="in the training data")
    options = parser.parse_args()

    trainback.seed(1234)
    text = Path(argparse.__file__).read_text()[: 16 * WINDOW * (options.windows + 4)]
    if options.tiny:
        sizes = {"vocab_size": 256, "n_positions": WINDOW, "n_embd": 32, "n_layer": 2, "n_head": 2}
        config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
        model, tokens = transformers.GPT2LMHeadModel(config), list(text.encode())
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
        tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    windows = torch.tensor(tokens).split(WINDOW)[:-1][: options.windows + 4]
    samples = [{"input_ids": window, "labels": window} for window in windows]

    with tempfile.TemporaryDirectory() as unused:
        arguments = transformers.TrainingArguments(
            output_dir=unused,
            num_train_epochs=options.epochs,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            warmup_steps=3,
            logging_steps=5,
            eval_strategy="epoch",
            save_strategy="no",
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model, arguments, train_dataset=samples[4:], eval_dataset=samples[:4]
        )
        trainback.huggingface.train(trainback.Run(options.run, every=options.every), trainer)
    common.print_weights_hash(model.state_dict().values())


if __name__ == "__main__":
    main()
