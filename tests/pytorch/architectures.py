"""Published architectures at small sizes, each with a function that makes a batch for it."""

import copy
import functools

import pytest
import torch
from torch import nn

NO_DROPOUT = {
    *("dropout", "attention_dropout", "activation_dropout", "dropout_rate", "hidden_dropout_prob"),
    *("attention_probs_dropout_prob", "resid_pdrop", "embd_pdrop", "attn_pdrop", "drop_path_rate"),
    *("classifier_dropout", "seq_classif_dropout", "classifier_dropout_prob", "hidden_dropout"),
}
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
VOCABULARY, LENGTH = 60, 10


def library(name):
    return pytest.importorskip(name, reason=f"{name} is not installed: see docs/contributing.md")


def images(side, key=None):
    def batch(count):
        x = torch.randn(count, 3, side, side)
        return ((), {key: x}) if key else ((x,), {})

    return batch


def tokens(count, length=LENGTH):
    return torch.randint(3, VOCABULARY, (count, length))


def padding_mask(count):
    return (torch.arange(LENGTH) < LENGTH - torch.arange(count)[:, None]).long()


def text(count, masked=True):
    ids, mask = tokens(count), padding_mask(count)
    labelled = {"input_ids": ids, "labels": ids.masked_fill(mask == 0, -100)}
    return (), labelled | ({"attention_mask": mask} if masked else {})


def torchvision(path, *arguments, **options):
    def make():
        found = functools.reduce(getattr, path.split("."), library("torchvision").models)
        return found(*arguments, **options)

    return make


def timm(name, **options):
    return lambda: library("timm").create_model(name, num_classes=7, **options)


def transformers(name, **options):
    def make():
        kind = getattr(library("transformers"), name)
        config = kind.config_class(**options)
        for key in NO_DROPOUT.intersection(vars(config)):
            setattr(config, key, 0.0)
        return kind(config)

    return make


def resnet(**options):
    family = library("torchvision").models.resnet

    class Narrow(family.ResNet):
        def _make_layer(self, block, planes, *arguments, **keywords):
            return super()._make_layer(block, planes // 8, *arguments, **keywords)

    module = Narrow(family.Bottleneck, (1, 2, 1, 1), **options)
    module.fc = nn.Linear(256, 7)
    return module


def efficientnet():
    family = library("torchvision").models.efficientnet
    stages = [
        family.FusedMBConvConfig(1, 3, 1, 8, 8, 1),
        family.MBConvConfig(6, 3, 2, 8, 16, 2),
        family.MBConvConfig(6, 5, 2, 16, 24, 2),
    ]
    return family.EfficientNet(stages, dropout=0, stochastic_depth_prob=0, num_classes=7)


def convnext():
    family = library("torchvision").models.convnext
    stages = [family.CNBlockConfig(16, 32, 2), family.CNBlockConfig(32, None, 2)]
    return family.ConvNeXt(stages, layer_scale=0.5, num_classes=7)


def mobilenet_v3():
    family = library("torchvision").models.mobilenetv3
    stages, _ = family._mobilenet_v3_conf("mobilenet_v3_small")
    return family.MobileNetV3(stages[:5], 32, num_classes=7, dropout=0)


def regnet():
    family = library("torchvision").models.regnet
    stages = family.BlockParams([1, 2], [16, 32], [8, 8], [1.0, 1.0], [2, 2], se_ratio=0.25)
    return family.RegNet(stages, num_classes=7)


def deeplab_v3():
    models = library("torchvision").models
    backbone = resnet(replace_stride_with_dilation=[False, True, True])
    maps = models._utils.IntermediateLayerGetter(backbone, {"layer3": "aux", "layer4": "out"})
    family = models.segmentation
    return family.DeepLabV3(maps, family.deeplabv3.DeepLabHead(256, 5), family.fcn.FCNHead(128, 5))


def poolformer():
    return library("timm").models.metaformer.MetaFormer(depths=(1, 2), dims=(8, 16), num_classes=7)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 12, padding_idx=3)
        self.lstm = nn.LSTM(12, 16, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(32, 5)

    def forward(self, ids):
        outputs, (hidden, cell) = self.lstm(self.embedding(ids))
        return self.head(outputs), hidden, cell


def translation(count):
    return (torch.randn(count, LENGTH, 32), torch.randn(count, 7, 32)), {
        "tgt_mask": nn.Transformer.generate_square_subsequent_mask(7),
        "src_key_padding_mask": padding_mask(count) == 0,
    }


def speech(count):
    return (), {"input_features": torch.randn(count, 8, 24), "labels": tokens(count)}


def captions(count):
    pixels = torch.randn(count, 3, 32, 32)
    return (), {"input_ids": tokens(count), "pixel_values": pixels, "return_loss": True}


SEQ2SEQ = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
TEXT = {"vocab_size": VOCABULARY, **ENCODER}
VISION = {"image_size": 32, "patch_size": 8, **ENCODER}
SMALL_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2}

THIRTY = {
    "resnet": (resnet, images(48)),
    "resnext": (lambda: resnet(groups=4, width_per_group=32), images(48)),
    "efficientnet": (efficientnet, images(32)),
    "convnext": (convnext, images(32)),
    "swin": (
        torchvision("SwinTransformer", [4, 4], 16, [2, 2], [2, 4], [3, 3], stochastic_depth_prob=0),
        images(32),
    ),
    "densenet": (torchvision("DenseNet", 8, (2, 3), 16, num_classes=7), images(32)),
    "deeplab_v3": (deeplab_v3, images(32)),
    "mobilenet_v3": (mobilenet_v3, images(48)),
    "shufflenet_v2": (torchvision("ShuffleNetV2", [2, 2, 2], [8, 16, 32, 64, 64]), images(64)),
    "squeezenet": (torchvision("squeezenet1_1", num_classes=7), images(48)),
    "regnet": (regnet, images(32)),
    "vit": (torchvision("VisionTransformer", 32, 8, 2, 4, 32, 48, num_classes=7), images(32)),
    "mlp_mixer": (timm("mixer_s16_224", img_size=32), images(32)),
    "nfnet": (timm("test_nfnet"), images(64)),
    "deit": (timm("deit_tiny_distilled_patch16_224", num_heads=4, **SMALL_VIT), images(32)),
    "poolformer": (poolformer, images(64)),
    "beit": (timm("beit_base_patch16_224", num_heads=4, **SMALL_VIT), images(32)),
    "convnext_v2": (timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 16, 24, 32)), images(64)),
    "gpt2": (
        transformers("GPT2LMHeadModel", vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4),
        functools.partial(text, masked=False),
    ),
    "llama": (transformers("LlamaForCausalLM", num_key_value_heads=2, **TEXT), text),
    "bert": (transformers("BertForMaskedLM", **TEXT), text),
    "roberta": (transformers("RobertaForMaskedLM", **TEXT), text),
    "t5": (
        transformers(
            "T5ForConditionalGeneration",
            vocab_size=VOCABULARY,
            d_model=32,
            d_kv=8,
            d_ff=48,
            num_layers=2,
            num_heads=4,
            decoder_start_token_id=0,
        ),
        text,
    ),
    "bart": (transformers("BartForConditionalGeneration", **SEQ2SEQ), text),
    "whisper": (
        transformers(
            "WhisperForConditionalGeneration", num_mel_bins=8, max_source_positions=12, **SEQ2SEQ
        ),
        speech,
    ),
    "clip": (transformers("CLIPModel", text_config=TEXT, vision_config=VISION), captions),
    "dinov2": (transformers("Dinov2Model", **VISION), images(48, "pixel_values")),
    "segformer": (
        transformers(
            "SegformerForSemanticSegmentation",
            depths=[1] * 4,
            hidden_sizes=[8, 16, 20, 32],
            decoder_hidden_size=16,
        ),
        images(64, "pixel_values"),
    ),
    "lstm": (Tagger, lambda count: ((tokens(count),), {})),
    "transformer": (lambda: nn.Transformer(32, 4, 2, 2, 48, 0.0, batch_first=True), translation),
}


def r2plus1d():
    family = library("torchvision").models.video.resnet

    class Narrow(family.VideoResNet):
        def _make_layer(self, block, maker, planes, *arguments, **keywords):
            return super()._make_layer(block, maker, planes // 16, *arguments, **keywords)

    module = Narrow(family.BasicBlock, [family.Conv2Plus1D] * 4, [1] * 4, family.R2Plus1dStem)
    module.fc = nn.Linear(32, 7)
    return module


def maxvit():
    sizes = {"stem_channels": 8, "block_channels": [8, 16], "block_layers": [1, 1], "head_dim": 4}
    kind = library("torchvision").models.MaxVit
    return kind((32, 32), partition_size=2, stochastic_depth_prob=0, num_classes=7, **sizes)


def levit():
    sizes = {"embed_dim": (16, 24), "depth": (1, 1), "num_heads": (2, 2), "key_dim": 8}
    return library("timm").models.levit.LevitDistilled(img_size=64, num_classes=7, **sizes)


def pvt_v2():
    sizes = {"embed_dims": (8, 16), "depths": (1, 1), "num_heads": (1, 2), "sr_ratios": (4, 2)}
    kind = library("timm").models.pvt_v2.PyramidVisionTransformerV2
    return kind(mlp_ratios=(2, 2), num_classes=7, **sizes)


def swin_v2():
    family = library("torchvision").models.swin_transformer
    parts = {"block": family.SwinTransformerBlockV2, "downsample_layer": family.PatchMergingV2}
    sizes = [4, 4], 16, [2, 2], [2, 4], [4, 4]
    return family.SwinTransformer(*sizes, stochastic_depth_prob=0, num_classes=7, **parts)


def mnasnet():
    module = library("torchvision").models.MNASNet(0.25)
    module.layers, module.classifier = module.layers[:10], nn.Linear(16, 7)
    return module


def resnest():
    family = library("timm").models
    block = family.resnest.ResNestBottleneck
    options = {"stem_type": "deep", "stem_width": 8, "avg_down": True, "channels": (8, 8, 16, 16)}
    split = {"radix": 2, "avd": True}
    return family.resnet.ResNet(block, (1, 1, 1, 1), num_classes=7, block_args=split, **options)


def series(count):
    return (), {"past_values": torch.randn(count, 32, 3), "future_values": torch.randn(count, 8, 3)}


SPECIAL_TOKENS = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
DECODER = {"num_key_value_heads": 2, "head_dim": 8, **TEXT}
FURTHER = {
    "maxvit": (maxvit, images(32)),
    "r2plus1d": (r2plus1d, lambda count: ((torch.randn(count, 3, 4, 32, 32),), {})),
    "xcit": (timm("xcit_nano_12_p8_224", depth=1, embed_dim=32), images(32)),
    "levit": (levit, images(64)),
    "pvt_v2": (pvt_v2, images(32)),
    "deberta_v2": (
        transformers(
            "DebertaV2ForMaskedLM", relative_attention=True, pos_att_type=["p2c", "c2p"], **TEXT
        ),
        text,
    ),
    "gemma2": (transformers("Gemma2ForCausalLM", sliding_window=4, **DECODER), text),
    "mamba": (transformers("MambaForCausalLM", state_size=4, **TEXT), text),
    "wav2vec2": (
        transformers(
            "Wav2Vec2Model",
            conv_dim=[8] * 2,
            conv_kernel=[10, 3],
            conv_stride=[5, 2],
            layerdrop=0,
            **{"num_conv_pos_embeddings": 8, "mask_time_prob": 0.0, **ENCODER},
        ),
        lambda count: ((torch.randn(count, 200),), {}),
    ),
    "swin_v2": (swin_v2, images(32)),
    "mnasnet": (mnasnet, images(32)),
    "eva02": (timm("eva02_tiny_patch14_224", num_heads=4, **SMALL_VIT), images(32)),
    "mobilevit": (timm("mobilevit_xxs"), images(64)),
    "resnest": (resnest, images(64)),
    "qwen3": (transformers("Qwen3ForCausalLM", **DECODER), text),
    "modernbert": (
        transformers("ModernBertForMaskedLM", local_attention=4, **SPECIAL_TOKENS, **TEXT),
        text,
    ),
    "gpt_neox": (transformers("GPTNeoXForCausalLM", **TEXT), text),
    "siglip": (transformers("SiglipModel", text_config=TEXT, vision_config=VISION), captions),
    "patchtst": (
        transformers(
            "PatchTSTForPrediction",
            num_input_channels=3,
            context_length=32,
            prediction_length=8,
            patch_length=8,
            patch_stride=4,
            d_model=16,
            ffn_dim=24,
        ),
        series,
    ),
}
ARCHITECTURES = THIRTY | FURTHER


def made(name):
    """The module without dropout. Noise on its weights lets no layer hide behind a zero."""
    torch.manual_seed(0)
    module = ARCHITECTURES[name][0]()
    for part in module.modules():
        if isinstance(part, nn.Dropout):
            part.p = 0.0
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.02 * torch.randn(parameter.shape)
    return module


def clear_of_kinks(module, batches):
    """The batch that brings no input of a ReLU so near 0 that rounding decides its gradient."""
    twin, margins = copy.deepcopy(module), []
    for part in twin.modules():
        if isinstance(part, nn.ReLU):
            part.register_forward_pre_hook(lambda _, given: margins.append(given[0].abs().min()))

    def margin(batch):
        margins.clear()
        with torch.no_grad():
            twin(*batch[0], **batch[1])
        return min(margins, default=0)

    return max(batches, key=margin)
