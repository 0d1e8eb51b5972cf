"""Tiny random Transformers models of each family."""

import torch
import transformers

VOCABULARY = 99
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
LLAMA = {"intermediate_size": 24, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "llama": LLAMA,
    "gemma2": LLAMA | {"head_dim": 8, "final_logit_softcapping": 3.0},
    "cohere": LLAMA | {"logit_scale": 0.3},
    "granite": LLAMA | {"logits_scaling": 3.0},
    "phi": LLAMA,
    "mixtral": LLAMA | {"num_local_experts": 4, "output_router_logits": True},
}


def tiny(family, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family] | options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if model.lm_head.bias is not None:
        torch.nn.init.normal_(model.lm_head.bias)
    return model


SEQUENCES = {"d_model": 16, "decoder_start_token_id": 1, "dropout": 0, "init_std": 0.5}
BART = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in
        [("layers", 1), ("attention_heads", 2), ("ffn_dim", 24)]}  # fmt: skip
ENCODER_DECODERS = {
    "t5": {"num_layers": 1, "num_heads": 2, "d_kv": 8, "d_ff": 24, "dropout_rate": 0},
    "bart": BART,
    "whisper": BART | {"num_mel_bins": 4, "max_source_positions": 6},
}


def tiny_encoder_decoder(family):
    torch.manual_seed(0)
    tokens = {name: size for name, size in SIZES.items() if "token" in name or "vocab" in name}
    options = tokens | SEQUENCES | ENCODER_DECODERS[family]
    config = transformers.AutoConfig.for_model(family, **options)
    kind = "AutoModelForSpeechSeq2Seq" if family == "whisper" else "AutoModelForSeq2SeqLM"
    model = getattr(transformers, kind).from_config(config)
    if family == "bart":
        model.final_logits_bias.normal_()
    return model


class Bigram(torch.nn.Module):
    """The least that `patch` takes. Its pickles do not depend on the release of Transformers."""

    def __init__(self):
        super().__init__()
        from transformers.loss.loss_utils import ForCausalLMLoss

        self.embedding = torch.nn.Embedding(VOCABULARY, 4)
        self.lm_head = torch.nn.Linear(4, VOCABULARY)
        self.loss_function = ForCausalLMLoss

    def get_input_embeddings(self):
        return self.embedding

    def get_output_embeddings(self):
        return self.lm_head

    def forward(self, input_ids, labels=None, return_dict=True):
        logits = 3 * torch.tanh(self.lm_head(self.embedding(input_ids)) * 0.5 / 3)
        loss = None if labels is None else self.loss_function(logits, labels, VOCABULARY)
        return transformers.modeling_outputs.CausalLMOutput(loss=loss, logits=logits)
