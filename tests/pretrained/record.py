"""Records what `transformers` computes, for the tests in this folder. It needs torch, transformers and soundfile.

    python tests/pretrained/record.py AN4_FOLDER

It writes tiny models with random weights into `tiny/`, and their outputs and two real models' to `recorded.npz`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile
import tokenizers
import torch
import transformers as hf

HERE = Path(__file__).parent
UTTERANCE = "wav/an4_clstk/fash/cen4-fash-b.wav"
WAV2VEC2 = {
    "conv_dim": [6, 6, 8],
    "conv_kernel": [10, 8, 4],
    "conv_stride": [10, 8, 4],
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 12,
    "num_conv_pos_embeddings": 6,
    "num_conv_pos_embedding_groups": 2,
}
LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
LETTERS = [*"|DEGHILMOW"]


def samples():
    return np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)


def randomized(model):
    """Biases and norms start as zeros and ones, with which a mix-up of two would go unseen."""
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model.eval()


def tiny_wav2vec2(name, model_class, tokens, *, dtype=torch.float32, shard="1GB", **options):
    head = {"vocab_size": len(tokens), "pad_token_id": tokens.index("<pad>")} if tokens else {}
    model = randomized(model_class(model_class.config_class(**WAV2VEC2 | head | options))).to(dtype)
    model.save_pretrained(folder := HERE / "tiny" / name, max_shard_size=shard)
    (extractor := hf.Wav2Vec2FeatureExtractor()).save_pretrained(folder)
    if tokens:
        (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    inputs = extractor(samples(), sampling_rate=16000, return_tensors="pt").input_values
    model = model.float()
    return model(inputs).logits[0] if tokens else model.base_model(inputs).last_hidden_state[0]


def tiny_whisper():
    folder, alphabet = HERE / "tiny/whisper", sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    special = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe", "notimestamps"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in special])
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 6}
    ids = {"pad_token_id": 256, "bos_token_id": 256, "eos_token_id": 256, "decoder_start_token_id": 257}
    config = hf.WhisperConfig(
        vocab_size=264,
        d_model=4,
        max_target_positions=32,
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
        **ids,
    )
    model = randomized(hf.WhisperForConditionalGeneration(config))
    model.generation_config = hf.GenerationConfig(
        lang_to_id={"<|en|>": 258, "<|de|>": 259},
        task_to_id={"translate": 260, "transcribe": 261},
        no_timestamps_token_id=262,
        suppress_tokens=[0, 5],
        begin_suppress_tokens=[256],
        **ids,
    )
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    features = hf.WhisperFeatureExtractor()(samples(), sampling_rate=16000, return_tensors="pt").input_features
    return whisper_loss(model, features, [259, 261, 262, *tokenizer.encode(" grün!").ids, 256])


def whisper_loss(model, features, labels):
    return model(features, labels=torch.tensor([labels])).loss * len(labels)


def real(speech):
    name = "facebook/wav2vec2-base-960h"
    processor, model = hf.Wav2Vec2Processor.from_pretrained(name), hf.Wav2Vec2ForCTC.from_pretrained(name).eval()
    logits = model(processor(speech, sampling_rate=16000, return_tensors="pt").input_values).logits[0]
    yield from {"wav2vec2-base-960h": logits, "wav2vec2-base-960h/text": processor.decode(logits.argmax(1))}.items()
    name = "openai/whisper-tiny"
    processor = hf.WhisperProcessor.from_pretrained(name)
    model = hf.WhisperForConditionalGeneration.from_pretrained(name).eval()
    features = processor(speech, sampling_rate=16000, return_tensors="pt").input_features
    text = processor.decode(model.generate(features)[0], skip_special_tokens=True).strip()
    labels = [50259, 50359, 50363, *processor.tokenizer.encode(f" {text}", add_special_tokens=False), 50257]
    yield "whisper-tiny/text", text
    yield "whisper-tiny/features", features[0, :, 20:200:9].T
    yield "whisper-tiny/loss", whisper_loss(model, features, labels)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with_end, without_end = ["<pad>", "<s>", "</s>", "<unk>", *LETTERS], [*LETTERS, "[UNK]", "<pad>"]
    recorded = {
        "base": tiny_wav2vec2("base", hf.Wav2Vec2ForCTC, with_end),
        "large": tiny_wav2vec2("large", hf.Wav2Vec2ForCTC, without_end, shard="4KB", **LARGE),
        "hubert": tiny_wav2vec2(
            "hubert", hf.HubertForCTC, with_end, feat_proj_layer_norm=False, num_conv_pos_embeddings=5
        ),
        "xls-r": tiny_wav2vec2("xls-r", hf.Wav2Vec2Model, [], dtype=torch.bfloat16, **LARGE),
        "whisper": tiny_whisper(),
        **dict(real(soundfile.read(Path(sys.argv[1], UTTERANCE), dtype="float32")[0])),
    }
    np.savez_compressed(HERE / "recorded.npz", **{name: np.asarray(value) for name, value in recorded.items()})
