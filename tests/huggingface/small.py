"""Small random models that transformers makes, and a tokenizer for them."""

import json
import shutil

import pytest

VOCABULARY = 300
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {**SIZES, "vocab_size": VOCABULARY, "max_position_embeddings": 64}
ENCODER = {**TEXT, "intermediate_size": 48}
DECODER = {**ENCODER, "num_key_value_heads": 2}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
IMAGES = {**SIZES, "intermediate_size": 48, "image_size": 8, "patch_size": 4}

MODELS = {
    "gpt2": ("GPT2LMHeadModel", {**TEXT, "bos_token_id": 256, "eos_token_id": 256}),
    "llama3": (
        "LlamaForCausalLM",
        {**DECODER, "rope_parameters": LLAMA3, "tie_word_embeddings": True, "pad_token_id": 2},
    ),
    "qwen2": (
        "Qwen2ForCausalLM",
        {**DECODER, "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    ),
    "mistral": ("MistralForCausalLM", {**DECODER, "sliding_window": 7, "head_dim": 16}),
    "bert": ("BertForSequenceClassification", {**ENCODER, "num_labels": 3}),
    "roberta": ("RobertaForSequenceClassification", {**ENCODER, "num_labels": 3}),
    "distilbert": ("DistilBertForSequenceClassification", {**TEXT, "hidden_dim": 48}),
    "vit": ("ViTForImageClassification", {**IMAGES, "num_labels": 3}),
}
VARIANTS = {
    "untied gpt2": (
        "GPT2LMHeadModel",
        {**MODELS["gpt2"][1], "tie_word_embeddings": False, "activation_function": "gelu"},
    ),
    "yarn": ("Qwen2ForCausalLM", {**DECODER, "rope_parameters": YARN}),
    "linear": (
        "LlamaForCausalLM",
        {**DECODER, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ),
    "biased llama": ("LlamaForCausalLM", {**DECODER, "attention_bias": True, "mlp_bias": True}),
    "masked bert": ("BertForMaskedLM", ENCODER),
    "bare bert": ("BertModel", ENCODER),
    "bare roberta": ("RobertaModel", ENCODER),
    "masked distilbert": ("DistilBertForMaskedLM", {**TEXT, "hidden_dim": 48}),
    "bare vit": ("ViTModel", {**IMAGES, "qkv_bias": False}),
}


def make(name):
    """The model with every weight random, and large enough for each to matter."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    architecture, settings = (MODELS | VARIANTS)[name]
    kind = getattr(transformers, architecture)
    torch.manual_seed(0)
    model = kind(kind.config_class(**json.loads(json.dumps(settings))))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model.eval()


def edited(folder, copy, remove=(), **settings):
    """A copy of a repository with other settings in its config.json."""
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_text()) | settings
    (copy / "config.json").write_text(json.dumps({k: config[k] for k in config if k not in remove}))
    return copy
